"""Options of the HTTP API."""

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
        types.matching("builtin or keystone", "builtin|keystone"),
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
]
