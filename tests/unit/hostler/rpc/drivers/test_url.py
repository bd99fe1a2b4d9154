import pytest

from hostler.model.errors import ConfigError
from hostler.rpc.drivers.url import Host, parse


def test_a_redis_url_gives_login_database_and_prefix():
    url = parse(" REDIS://:p%40ss@[::1]:7000/4?prefix=east ")
    assert url.hosts == (Host("::1", 7000, None, "p@ss"),)
    assert (url.database, url.prefix, url.masked) == (4, "east", "redis://:***@[::1]:7000/4")


def test_every_password_of_a_cluster_is_masked():
    url = parse("rabbit://a:one@n1:5673,b:two@n2/cloud")
    assert url.masked == "rabbit://a:***@n1:5673,b:***@n2/cloud"


def test_a_sentinel_url_gives_both_logins():
    url = parse("redis+sentinel://me:one@a,b:5000/cloud?db=2&sentinel_password=t%2Bo")
    assert url.hosts == (Host("a", None, "me", "one"), Host("b", 5000, "me", "one"))
    assert (url.database, url.sentinel_password) == (2, "t+o")
    assert url.masked == "redis+sentinel://me:***@a,b:5000/cloud"


@pytest.mark.parametrize(
    ("url", "reason"),
    [
        ("", "must start with"),
        ("me:s3cret@host", "must start with"),
        ("kafka://me:s3cret@host", "must start with"),
        ("redis:host", "must start with"),
        ("redis://", "no host"),
        ("redis://s3cret@host", "USER:PASSWORD"),
        ("redis://:s3cret@host:port", "port"),
        ("redis://:s3cret@host:70000", "port"),
        ("redis://:s3cret@[::1", "not a URL"),
        ("redis://:s3cret@host/one", "database"),
        ("redis://me:1/s3cret@host", "percent-encode"),
        ("redis://me:1?s3cret@host", "percent-encode"),
        ("redis://me:1#s3cret@host", "percent-encode"),
        ("redis://a,b", "one host"),
        ("redis://host?db=1", "unknown parameter 'db'"),
        ("redis://host?prefix=", "prefix"),
        ("redis+sentinel://a,b", "name the master"),
        ("redis+sentinel://a,:s3cret@b/cloud", "one login"),
        ("redis+sentinel://a/cloud?sentinel_username=me", "needs sentinel_password"),
        ("redis+sentinel://a/cloud?sentinel_password=a&s3cret", "percent-encode"),
        ("rabbit://host/", "needs a login"),
        ("redis+unix://run/redis.sock", "absolute path"),
        ("file://relative/folder", "absolute path"),
        ("file:///", "absolute path"),
        ("file:///bus?prefix=../up", "prefix"),
    ],
)
def test_a_malformed_url_is_refused_by_name_and_keeps_its_secret(url, reason):
    with pytest.raises(ConfigError, match=rf"\[DEFAULT\] transport_url.*{reason}") as raised:
        parse(url)
    assert "s3cret" not in str(raised.value)
