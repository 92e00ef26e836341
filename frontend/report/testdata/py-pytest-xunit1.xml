<?xml version="1.0" encoding="utf-8"?><testsuites><testsuite name="pytest" errors="1" failures="5" skipped="1" tests="9" time="0.224" timestamp="2027-01-02T10:24:06.988183" hostname="vm"><testcase classname="tests.test_cart" name="test_pass" file="tests/test_cart.py" line="7" time="0.000" /><testcase classname="tests.test_cart" name="test_assert" file="tests/test_cart.py" line="11" time="0.000"><failure message="assert [1, 2] == [1, 3]&#10;  At index 1 diff: 2 != 3&#10;  Use -v to get more diff">tests/test_cart.py:14: in test_assert
    assert [1, 2] == [1, 3]
E   assert [1, 2] == [1, 3]
E     At index 1 diff: 2 != 3
E     Use -v to get more diff</failure></testcase><testcase classname="tests.test_cart" name="test_raises" file="tests/test_cart.py" line="16" time="0.000"><failure message="json.decoder.JSONDecodeError: Expecting property name enclosed in double quotes: line 1 column 2 (char 1)">tests/test_cart.py:18: in test_raises
    load("{")
shop/cart.py:5: in load
    return json.loads(text)
/usr/lib/python3.11/json/__init__.py:346: in loads
    return _default_decoder.decode(s)
/usr/lib/python3.11/json/decoder.py:337: in decode
    obj, end = self.raw_decode(s, idx=_w(s, 0).end())
/usr/lib/python3.11/json/decoder.py:353: in raw_decode
    obj, end = self.scan_once(s, idx)
E   json.decoder.JSONDecodeError: Expecting property name enclosed in double quotes: line 1 column 2 (char 1)</failure></testcase><testcase classname="tests.test_cart" name="test_param[plain]" file="tests/test_cart.py" line="20" time="0.000" /><testcase classname="tests.test_cart" name="test_param[a - b.c]" file="tests/test_cart.py" line="20" time="0.000"><failure message="AssertionError: assert 'a - b.c' == 'plain'&#10;  - plain&#10;  + a - b.c">tests/test_cart.py:23: in test_param
    assert name == "plain"
E   AssertionError: assert 'a - b.c' == 'plain'
E     - plain
E     + a - b.c</failure></testcase><testcase classname="tests.test_cart.TestNested" name="test_method" file="tests/test_cart.py" line="26" time="0.000"><failure message="AssertionError: bad sum&#10;assert (1 + 1) == 3">tests/test_cart.py:28: in test_method
    assert 1 + 1 == 3, "bad sum"
E   AssertionError: bad sum
E   assert (1 + 1) == 3</failure></testcase><testcase classname="tests.test_cart" name="test_setup" file="tests/test_cart.py" line="35" time="0.000"><error message="failed on setup with &quot;RuntimeError: no till&quot;">tests/test_cart.py:33: in till
    raise RuntimeError("no till")
E   RuntimeError: no till</error></testcase><testcase classname="tests.test_cart" name="test_skip" file="tests/test_cart.py" line="39" time="0.000"><skipped type="pytest.skip" message="needs a till">/workspace/py/tests/test_cart.py:40: needs a till</skipped></testcase><testcase classname="tests.test_cart" name="test_hang" file="tests/test_cart.py" line="44" time="0.200"><failure message="Failed: Timeout &gt;0.2s">tests/test_cart.py:47: in test_hang
    time.sleep(3600)
E   Failed: Timeout &gt;0.2s</failure></testcase></testsuite></testsuites>