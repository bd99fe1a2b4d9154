terraform {
  required_providers {
    # Where conda-forge's package puts it.
    openstack = { source = "registry.terraform.io/hashicorp/openstack" }
  }
}

data "openstack_networking_network_v2" "public" {
  name     = "public"
  external = true
}

resource "openstack_networking_network_v2" "lab" {
  name           = "lab"
  admin_state_up = true
  tags           = ["test"]
}

resource "openstack_networking_subnet_v2" "lab" {
  network_id      = openstack_networking_network_v2.lab.id
  cidr            = "10.0.0.0/24"
  dns_nameservers = ["192.0.2.53"]
}

resource "openstack_networking_router_v2" "edge" {
  name                = "edge"
  external_network_id = data.openstack_networking_network_v2.public.id
}

resource "openstack_networking_router_interface_v2" "lab" {
  router_id = openstack_networking_router_v2.edge.id
  subnet_id = openstack_networking_subnet_v2.lab.id
}

resource "openstack_networking_secgroup_v2" "web" {
  name = "web"
}

resource "openstack_networking_secgroup_rule_v2" "ssh" {
  security_group_id = openstack_networking_secgroup_v2.web.id
  direction         = "ingress"
  ethertype         = "IPv4"
  protocol          = "tcp"
  port_range_min    = 22
  port_range_max    = 22
  remote_ip_prefix  = "0.0.0.0/0"
}

resource "openstack_networking_secgroup_rule_v2" "ping" {
  security_group_id = openstack_networking_secgroup_v2.web.id
  direction         = "ingress"
  ethertype         = "IPv4"
  protocol          = "icmp"
  remote_group_id   = openstack_networking_secgroup_v2.web.id
}

resource "openstack_compute_instance_v2" "web" {
  name            = "web"
  image_name      = "cirros"
  flavor_name     = "m1.tiny"
  security_groups = [openstack_networking_secgroup_v2.web.name]
  depends_on      = [openstack_networking_subnet_v2.lab]

  network {
    uuid = openstack_networking_network_v2.lab.id
  }
}

data "openstack_networking_port_v2" "web" {
  device_id  = openstack_compute_instance_v2.web.id
  network_id = openstack_networking_network_v2.lab.id
}

resource "openstack_networking_floatingip_v2" "web" {
  pool = "public"
}

resource "openstack_networking_floatingip_associate_v2" "web" {
  floating_ip = openstack_networking_floatingip_v2.web.address
  port_id     = data.openstack_networking_port_v2.web.id
  depends_on  = [openstack_networking_router_interface_v2.lab]
}

# With a port of its own, and the proxy route that older plans use for a floating IP.
resource "openstack_networking_port_v2" "db" {
  network_id         = openstack_networking_network_v2.lab.id
  admin_state_up     = true
  security_group_ids = [openstack_networking_secgroup_v2.web.id]

  fixed_ip {
    subnet_id  = openstack_networking_subnet_v2.lab.id
    ip_address = "10.0.0.100"
  }
}

resource "openstack_compute_instance_v2" "db" {
  name        = "db"
  image_name  = "cirros"
  flavor_name = "m1.tiny"

  network {
    port = openstack_networking_port_v2.db.id
  }
}

resource "openstack_compute_floatingip_v2" "db" {
  pool = "public"
}

resource "openstack_compute_floatingip_associate_v2" "db" {
  floating_ip = openstack_compute_floatingip_v2.db.address
  instance_id = openstack_compute_instance_v2.db.id
  depends_on  = [openstack_networking_router_interface_v2.lab]
}
