"""Options of the HTTP API, and of who may use it."""

from oslo_config.cfg import Opt

from hostler.conf import types

API = [
    Opt(
        "listen",
        types.ADDRESS,
        default="127.0.0.1",
        help="The address to listen on.",
    ),
    Opt(
        "port",
        types.integer(0, 65535),
        default=8774,
        help="The one port of the Compute, Identity and Image APIs.",
    ),
    Opt(
        "public_url",
        types.HTTP_URL,
        help="The base of URLs in the catalog and in links. If unset, it comes from each "
        "request's Host header.",
    ),
    Opt(
        "ssl_cert_file",
        types.PATH,
        help="The API's certificate, followed by any intermediate ones. If set, the port speaks "
        "only HTTPS.",
    ),
    Opt("ssl_key_file", types.PATH, help="That certificate's key, if it is not in the same file."),
    Opt(
        "auth_strategy",
        types.one_of("builtin", "keystone"),
        default="builtin",
        help="Who issues tokens: builtin, or keystone as [keystone_authtoken] describes it.",
    ),
    Opt("max_limit", types.integer(1), default=1000, help="The most items on one page of a list."),
]

IDENTITY = [
    Opt(
        "key_repository",
        types.PATH,
        help="The folder of keys that sign tokens and seal messages, the same on all conductors "
        "and schedulers. If unset, keys in state_path.",
    ),
    Opt(
        "token_expiration",
        types.integer(1, 31_536_000),
        default=3600,
        help="Seconds for which a token is valid.",
    ),
    Opt(
        "max_application_credentials",
        types.integer(0, 10_000),
        default=100,
        help="How many application credentials one user may have. With 0, none can be created.",
    ),
    Opt(
        "trusted_proxies",
        types.ADDRESS_RANGES,
        default=[],
        help="Addresses or ranges of the proxies in front of the API. A login that comes through "
        "one is counted against the client in its X-Forwarded-For header.",
    ),
    Opt("region", types.LABEL, default="RegionOne", help="The region in the catalog."),
]

POLICY = [
    Opt(
        "policy_file",
        types.PATH,
        help="A YAML or JSON file of overrides to the policy rules, read at start. hostler-policy "
        "checks it and lists the rules.",
    ),
    *(
        Opt(
            f"{service.lower()}_policy_file",
            types.PATH,
            help=f"A policy file that was {service}'s. It holds for the {api} API alone.",
        )
        for service, api in (
            ("Nova", "Compute"),
            ("Glance", "Image"),
            ("Keystone", "Identity"),
            ("Neutron", "Networking"),
        )
    ),
]


# The options of keystonemiddleware that Hostler honours, under their usual names.
#
# They are declared here so that a file which holds them can be checked without the extra.

KEYSTONE_GROUP = "keystone_authtoken"


def _text(name: str, meaning: str, secret: bool = False) -> Opt:
    return Opt(name, types.matching("printable text", r".+"), secret=secret, help=meaning)


# How the conductor itself logs in. Each `auth_type` takes some of these.
KEYSTONE_LOGIN = [
    Opt("auth_url", types.HTTP_URL, help="Where the conductor logs in to Keystone."),
    _text("username", "The service user's name."),
    _text("user_id", "The service user's ID, in place of a name."),
    _text("user_domain_name", "The name of that user's domain."),
    _text("user_domain_id", "The ID of that user's domain."),
    _text("password", "That user's password.", secret=True),
    _text("project_name", "The project in which that user has the service role."),
    _text("project_id", "That project's ID, in place of a name."),
    _text("project_domain_name", "The name of that project's domain."),
    _text("project_domain_id", "The ID of that project's domain."),
    _text("system_scope", "all, to log in to the system and not to a project."),
    _text("application_credential_id", "The ID of an application credential."),
    _text("application_credential_name", "Its name, which also needs the user."),
    _text("application_credential_secret", "Its secret.", secret=True),
]

_MIDDLEWARE = [
    Opt(
        "auth_type",
        types.one_of("password", "v3password", "v3applicationcredential"),
        default="password",
        help="How the conductor logs in: password, v3password or v3applicationcredential.",
    ),
    Opt(
        "www_authenticate_uri",
        types.HTTP_URL,
        help="Keystone's public URL, to which a 401 points. If unset, auth_url.",
    ),
    Opt(
        "interface",
        types.one_of("internal", "public", "admin"),
        default="internal",
        help="Which of Keystone's endpoints in the catalog validates tokens.",
    ),
    _text("region_name", "The region of that endpoint."),
    Opt("cafile", types.PATH, help="The authority of Keystone's certificate, if not the system's."),
    Opt("certfile", types.PATH, help="The conductor's client certificate for Keystone."),
    Opt("keyfile", types.PATH, help="The key of that certificate."),
    Opt("insecure", types.BOOLEAN, default=False, help="Do not verify Keystone's certificate."),
    Opt(
        "http_connect_timeout",
        types.integer(1, 600),
        default=10,
        help="Seconds to wait for each answer from Keystone.",
    ),
    Opt(
        "http_request_max_retries",
        types.integer(0, 10),
        default=1,
        help="How many times a failed connection to Keystone is tried again.",
    ),
    Opt(
        "token_cache_time",
        types.integer(-1, 86_400),
        default=60,
        help="Seconds for which Keystone's word on a token is trusted, and so for which a revoked "
        "one may work. 0 or -1 asks every time.",
    ),
    _text("memcached_servers", "A cache that conductors share, as HOST:PORT with commas between."),
    Opt(
        "cache_security_strategy",
        types.one_of("None", "MAC", "ENCRYPT"),
        default="None",
        help="Whether cached tokens are signed (MAC), or signed and encrypted (ENCRYPT).",
    ),
    _text("cache_secret_key", "The secret for cache_security_strategy.", secret=True),
    Opt(
        "service_token_roles",
        types.LABEL,
        default="service",
        help="The roles, with commas between, that make an X-Service-Token a service's.",
    ),
    Opt(
        "service_token_roles_required",
        types.BOOLEAN,
        default=True,
        help="Refuse an X-Service-Token that has none of those roles.",
    ),
]

KEYSTONE_AUTHTOKEN = [*KEYSTONE_LOGIN, *_MIDDLEWARE]
