- name: Make a server that can be reached from outside
  hosts: localhost
  connection: local
  gather_facts: false
  tags: create
  vars: &vars
    ansible_python_interpreter: "{{ ansible_playbook_python }}"
  tasks:
    - openstack.cloud.network:
        name: lab
    - openstack.cloud.subnet:
        name: lab-v4
        network: lab
        cidr: 10.0.0.0/24
        dns_nameservers: [192.0.2.53]
    - openstack.cloud.router:
        name: edge
        network: public
        interfaces: [lab-v4]
    - openstack.cloud.security_group:
        name: web
        description: Web servers
    - openstack.cloud.security_group_rule:
        security_group: web
        protocol: tcp
        port_range_min: 22
        port_range_max: 22
        remote_ip_prefix: 0.0.0.0/0
    - openstack.cloud.security_group_rule:
        security_group: web
        protocol: icmp
        remote_group: web
    - openstack.cloud.server:
        name: web
        image: cirros
        flavor: m1.tiny
        network: lab
        security_groups: [web]
        auto_ip: false
    - openstack.cloud.floating_ip:
        server: web
        network: public
        wait: true

- name: Delete it all
  hosts: localhost
  connection: local
  gather_facts: false
  tags: delete
  vars: *vars
  tasks:
    - openstack.cloud.server: {name: web, state: absent, delete_ips: true}
    - openstack.cloud.security_group: {name: web, state: absent}
    - openstack.cloud.router: {name: edge, state: absent}
    - openstack.cloud.subnet: {name: lab-v4, state: absent}
    - openstack.cloud.network: {name: lab, state: absent}
