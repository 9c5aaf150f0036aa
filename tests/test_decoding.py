from berth.kube.decoding import decode


def test_only_what_is_nested_too_deeply_is_dropped():
    deep = b'{"a":' * 9000 + b'"]}\\""' + b"}" * 9000
    decoded = decode(b'{"before": "[[", "deep": ' + deep + b', "after": [1, {"b": 2}]}')
    assert (decoded["before"], decoded["after"]) == ("[[", [1, {"b": 2}])
