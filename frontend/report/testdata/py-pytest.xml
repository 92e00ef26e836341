<?xml version="1.0" encoding="utf-8"?><testsuites><testsuite name="pytest" errors="1" failures="5" skipped="1" tests="9" time="0.226" timestamp="2027-01-02T10:24:06.321674" hostname="vm"><testcase classname="tests.test_cart" name="test_pass" time="0.000" /><testcase classname="tests.test_cart" name="test_assert" time="0.000"><failure message="assert [1, 2] == [1, 3]&#10;  At index 1 diff: 2 != 3&#10;  Use -v to get more diff">def test_assert():
        print("other.py:1: noise on stdout")
&gt;       assert [1, 2] == [1, 3]
E       assert [1, 2] == [1, 3]
E         At index 1 diff: 2 != 3
E         Use -v to get more diff

tests/test_cart.py:14: AssertionError</failure></testcase><testcase classname="tests.test_cart" name="test_raises" time="0.000"><failure message="json.decoder.JSONDecodeError: Expecting property name enclosed in double quotes: line 1 column 2 (char 1)">def test_raises():
&gt;       load("{")

tests/test_cart.py:18: 
_ _ _ _ _ _ _ _ _ _ _ _ _ _ _ _ _ _ _ _ _ _ _ _ _ _ _ _ _ _ _ _ _ _ _ _ _ _ _ _ 
shop/cart.py:5: in load
    return json.loads(text)
/usr/lib/python3.11/json/__init__.py:346: in loads
    return _default_decoder.decode(s)
/usr/lib/python3.11/json/decoder.py:337: in decode
    obj, end = self.raw_decode(s, idx=_w(s, 0).end())
_ _ _ _ _ _ _ _ _ _ _ _ _ _ _ _ _ _ _ _ _ _ _ _ _ _ _ _ _ _ _ _ _ _ _ _ _ _ _ _ 

self = &lt;json.decoder.JSONDecoder object at 0x7fb3d0acedd0&gt;, s = '{', idx = 0

    def raw_decode(self, s, idx=0):
        """Decode a JSON document from ``s`` (a ``str`` beginning with
        a JSON document) and return a 2-tuple of the Python
        representation and the index in ``s`` where the document ended.
    
        This can be used to decode a JSON document from a string that may
        have extraneous data at the end.
    
        """
        try:
&gt;           obj, end = self.scan_once(s, idx)
E           json.decoder.JSONDecodeError: Expecting property name enclosed in double quotes: line 1 column 2 (char 1)

/usr/lib/python3.11/json/decoder.py:353: JSONDecodeError</failure></testcase><testcase classname="tests.test_cart" name="test_param[plain]" time="0.000" /><testcase classname="tests.test_cart" name="test_param[a - b.c]" time="0.000"><failure message="AssertionError: assert 'a - b.c' == 'plain'&#10;  - plain&#10;  + a - b.c">name = 'a - b.c'

    @pytest.mark.parametrize("name", ["plain", "a - b.c"])
    def test_param(name):
&gt;       assert name == "plain"
E       AssertionError: assert 'a - b.c' == 'plain'
E         - plain
E         + a - b.c

tests/test_cart.py:23: AssertionError</failure></testcase><testcase classname="tests.test_cart.TestNested" name="test_method" time="0.000"><failure message="AssertionError: bad sum&#10;assert (1 + 1) == 3">self = &lt;test_cart.TestNested object at 0x7fb3d079f8d0&gt;

    def test_method(self):
&gt;       assert 1 + 1 == 3, "bad sum"
E       AssertionError: bad sum
E       assert (1 + 1) == 3

tests/test_cart.py:28: AssertionError</failure></testcase><testcase classname="tests.test_cart" name="test_setup" time="0.000"><error message="failed on setup with &quot;RuntimeError: no till&quot;">@pytest.fixture
    def till():
&gt;       raise RuntimeError("no till")
E       RuntimeError: no till

tests/test_cart.py:33: RuntimeError</error></testcase><testcase classname="tests.test_cart" name="test_skip" time="0.000"><skipped type="pytest.skip" message="needs a till">/workspace/py/tests/test_cart.py:40: needs a till</skipped></testcase><testcase classname="tests.test_cart" name="test_hang" time="0.200"><failure message="Failed: Timeout &gt;0.2s">@pytest.mark.timeout(0.2)
    def test_hang():
&gt;       time.sleep(3600)
E       Failed: Timeout &gt;0.2s

tests/test_cart.py:47: Failed</failure></testcase></testsuite></testsuites>