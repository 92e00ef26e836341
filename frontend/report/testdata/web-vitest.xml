<?xml version="1.0" encoding="UTF-8" ?>
<testsuites name="vitest tests" tests="12" failures="8" errors="0" time="0.071403623">
    <testsuite name="vitest/import.test.mjs" timestamp="2027-01-02T10:24:09.748Z" hostname="vm" tests="1" failures="1" errors="0" skipped="0" time="0">
        <testcase classname="vitest/import.test.mjs" name="vitest/import.test.mjs" time="0">
            <failure message="Cannot find module &apos;./missing.mjs&apos; imported from /workspace/web/vitest/import.test.mjs" type="Error">
Error: Cannot find module &apos;./missing.mjs&apos; imported from /workspace/web/vitest/import.test.mjs
 ❯ vitest/import.test.mjs:1:1

⎯⎯⎯⎯⎯⎯⎯⎯⎯⎯⎯⎯⎯⎯⎯⎯⎯⎯⎯⎯⎯⎯⎯⎯⎯⎯⎯⎯⎯⎯
Serialized Error: { code: &apos;ERR_MODULE_NOT_FOUND&apos; }
            </failure>
        </testcase>
    </testsuite>
    <testsuite name="vitest/my cart.test.mjs" timestamp="2027-01-02T10:24:09.750Z" hostname="vm" tests="7" failures="4" errors="0" skipped="1" time="0.05901081">
        <testcase classname="vitest/my cart.test.mjs" name="passes" time="0.000802607">
        </testcase>
        <testcase classname="vitest/my cart.test.mjs" name="asserts" time="0.004357783">
            <failure message="expected { total: 3 } to deeply equal { total: 4 }" type="AssertionError">
AssertionError: expected { total: 3 } to deeply equal { total: 4 }

- Expected
+ Received

  {
-   &quot;total&quot;: 4,
+   &quot;total&quot;: 3,
  }

 ❯ vitest/my cart.test.mjs:6:24
            </failure>
        </testcase>
        <testcase classname="vitest/my cart.test.mjs" name="throws" time="0.000531813">
            <failure message="Cannot read properties of undefined (reading &apos;price&apos;)" type="TypeError">
TypeError: Cannot read properties of undefined (reading &apos;price&apos;)
 ❯ exports.first src/cart.js:2:19
 ❯ vitest/my cart.test.mjs:10:3
            </failure>
        </testcase>
        <testcase classname="vitest/my cart.test.mjs" name="outer &gt; inner &gt; item 1" time="0.000247319">
        </testcase>
        <testcase classname="vitest/my cart.test.mjs" name="outer &gt; inner &gt; item 2" time="0.000503481">
            <failure message="expected 2 to be 1 // Object.is equality" type="AssertionError">
AssertionError: expected 2 to be 1 // Object.is equality

- Expected
+ Received

- 1
+ 2

 ❯ vitest/my cart.test.mjs:16:17
            </failure>
        </testcase>
        <testcase classname="vitest/my cart.test.mjs" name="skipped" time="0">
            <skipped/>
        </testcase>
        <testcase classname="vitest/my cart.test.mjs" name="hangs" time="0.051578138">
            <failure message="Test timed out in 50ms.
If this is a long-running test, pass a timeout value as the last argument or configure it globally with &quot;testTimeout&quot;." type="Error">
Error: Test timed out in 50ms.
If this is a long-running test, pass a timeout value as the last argument or configure it globally with &quot;testTimeout&quot;.
 ❯ vitest/my cart.test.mjs:23:1
            </failure>
        </testcase>
    </testsuite>
    <testsuite name="vitest/syntax.test.mjs" timestamp="2027-01-02T10:24:09.752Z" hostname="vm" tests="1" failures="1" errors="0" skipped="0" time="0">
        <testcase classname="vitest/syntax.test.mjs" name="vitest/syntax.test.mjs" time="0">
            <failure message="Parse failure: Parse failed with 1 error:
Unexpected token
1: test(&quot;x&quot;, () =&gt; {
2:   const = 1;
           ^
3: });
At file: /vitest/syntax.test.mjs:2:8" type="RolldownError">
RolldownError: Parse failure: Parse failed with 1 error:
Unexpected token
1: test(&quot;x&quot;, () =&gt; {
2:   const = 1;
           ^
3: });
At file: /vitest/syntax.test.mjs:2:8
  File: /vitest/syntax.test.mjs:2:8
  1  |  test(&quot;x&quot;, () =&gt; {
  2  |    const = 1;
     |          ^
  3  |  });
  4  |  
 ❯ error node_modules/rolldown/dist/shared/logs-DLa4CA2_.mjs:195:24
 ❯ normalizeParseError node_modules/rolldown/dist/parse-ast-index.mjs:25:9
 ❯ wrap node_modules/rolldown/dist/parse-ast-index.mjs:5:39
 ❯ parseAstAsync node_modules/rolldown/dist/parse-ast-index.mjs:54:9
 ❯ ssrTransformScript node_modules/vite/dist/node/chunks/node.js:22363:9
 ❯ loadAndTransform node_modules/vite/dist/node/chunks/node.js:25067:64
            </failure>
        </testcase>
    </testsuite>
    <testsuite name="vitest/unhandled.test.mjs" timestamp="2027-01-02T10:24:09.753Z" hostname="vm" tests="3" failures="2" errors="0" skipped="0" time="0.012392813">
        <testcase classname="vitest/unhandled.test.mjs" name="leaks" time="0.010903391">
        </testcase>
        <testcase classname="vitest/unhandled.test.mjs" name="same 1" time="0.000544072">
            <failure message="shared" type="Error">
Error: shared
 ❯ vitest/unhandled.test.mjs:7:9
            </failure>
        </testcase>
        <testcase classname="vitest/unhandled.test.mjs" name="same 2" time="0.000171375">
            <failure message="shared" type="Error">
Error: shared
 ❯ vitest/unhandled.test.mjs:7:9
            </failure>
        </testcase>
    </testsuite>
</testsuites>
