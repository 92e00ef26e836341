<?xml version="1.0" encoding="UTF-8"?>
<testsuites name="jest tests" tests="7" failures="4" errors="0" time="0.437">
  <testsuite name="undefined" errors="0" failures="4" skipped="1" timestamp="2027-01-02T10:24:08" time="0.222" tests="7">
    <testcase classname=" passes" name=" passes" time="0.001">
    </testcase>
    <testcase classname=" asserts" name=" asserts" time="0.003">
      <failure>Error: expect(received).toEqual(expected) // deep equality

- Expected  - 1
+ Received  + 1

  Object {
-   &quot;total&quot;: 4,
+   &quot;total&quot;: 3,
  }
    at Object.toEqual (/workspace/web/jest/my cart.test.js:6:24)
    at Promise.finally.completed (/workspace/web/node_modules/jest-circus/build/jestAdapterInit.js:1834:28)
    at new Promise (&lt;anonymous&gt;)
    at callAsyncCircusFn (/workspace/web/node_modules/jest-circus/build/jestAdapterInit.js:1774:10)
    at _callCircusTest (/workspace/web/node_modules/jest-circus/build/jestAdapterInit.js:1167:40)
    at _runTestInContext (/workspace/web/node_modules/jest-circus/build/jestAdapterInit.js:1103:3)
    at runTestWithContext (/workspace/web/node_modules/jest-circus/build/jestAdapterInit.js:996:5)
    at _runTestsForDescribeBlockOnce (/workspace/web/node_modules/jest-circus/build/jestAdapterInit.js:1008:11)
    at _runTestsForDescribeBlock (/workspace/web/node_modules/jest-circus/build/jestAdapterInit.js:824:5)
    at run (/workspace/web/node_modules/jest-circus/build/jestAdapterInit.js:789:3)
    at runAndTransformResultsToJestFormat (/workspace/web/node_modules/jest-circus/build/jestAdapterInit.js:2300:21)
    at jestAdapter (/workspace/web/node_modules/jest-circus/build/runner.js:111:19)
    at runTestInternal (/workspace/web/node_modules/jest-runner/build/index.js:247:16)
    at runTest (/workspace/web/node_modules/jest-runner/build/index.js:315:7)</failure>
    </testcase>
    <testcase classname=" throws" name=" throws" time="0.001">
      <failure>TypeError: Cannot read properties of undefined (reading &apos;price&apos;)
    at price (/workspace/web/src/cart.js:2:19)
    at Object.first (/workspace/web/jest/my cart.test.js:10:3)
    at Promise.finally.completed (/workspace/web/node_modules/jest-circus/build/jestAdapterInit.js:1834:28)
    at new Promise (&lt;anonymous&gt;)
    at callAsyncCircusFn (/workspace/web/node_modules/jest-circus/build/jestAdapterInit.js:1774:10)
    at _callCircusTest (/workspace/web/node_modules/jest-circus/build/jestAdapterInit.js:1167:40)
    at _runTestInContext (/workspace/web/node_modules/jest-circus/build/jestAdapterInit.js:1103:3)
    at runTestWithContext (/workspace/web/node_modules/jest-circus/build/jestAdapterInit.js:996:5)
    at _runTestsForDescribeBlockOnce (/workspace/web/node_modules/jest-circus/build/jestAdapterInit.js:1008:11)
    at _runTestsForDescribeBlock (/workspace/web/node_modules/jest-circus/build/jestAdapterInit.js:824:5)
    at run (/workspace/web/node_modules/jest-circus/build/jestAdapterInit.js:789:3)
    at runAndTransformResultsToJestFormat (/workspace/web/node_modules/jest-circus/build/jestAdapterInit.js:2300:21)
    at jestAdapter (/workspace/web/node_modules/jest-circus/build/runner.js:111:19)
    at runTestInternal (/workspace/web/node_modules/jest-runner/build/index.js:247:16)
    at runTest (/workspace/web/node_modules/jest-runner/build/index.js:315:7)</failure>
    </testcase>
    <testcase classname="outer inner item 1" name="outer inner item 1" time="0.001">
    </testcase>
    <testcase classname="outer inner item 2" name="outer inner item 2" time="0.001">
      <failure>Error: expect(received).toBe(expected) // Object.is equality

Expected: 1
Received: 2
    at toBe (/workspace/web/jest/my cart.test.js:16:17)
    at Object.&lt;anonymous&gt; (/workspace/web/node_modules/jest-each/build/index.js:80:140)
    at Promise.finally.completed (/workspace/web/node_modules/jest-circus/build/jestAdapterInit.js:1834:28)
    at new Promise (&lt;anonymous&gt;)
    at callAsyncCircusFn (/workspace/web/node_modules/jest-circus/build/jestAdapterInit.js:1774:10)
    at _callCircusTest (/workspace/web/node_modules/jest-circus/build/jestAdapterInit.js:1167:40)
    at _runTestInContext (/workspace/web/node_modules/jest-circus/build/jestAdapterInit.js:1103:3)
    at runTestWithContext (/workspace/web/node_modules/jest-circus/build/jestAdapterInit.js:996:5)
    at _runTestsForDescribeBlockOnce (/workspace/web/node_modules/jest-circus/build/jestAdapterInit.js:1008:11)
    at _runTestsForDescribeBlock (/workspace/web/node_modules/jest-circus/build/jestAdapterInit.js:824:5)
    at _runTestsForDescribeBlockOnce (/workspace/web/node_modules/jest-circus/build/jestAdapterInit.js:1003:11)
    at _runTestsForDescribeBlock (/workspace/web/node_modules/jest-circus/build/jestAdapterInit.js:824:5)
    at _runTestsForDescribeBlockOnce (/workspace/web/node_modules/jest-circus/build/jestAdapterInit.js:1003:11)
    at _runTestsForDescribeBlock (/workspace/web/node_modules/jest-circus/build/jestAdapterInit.js:824:5)
    at run (/workspace/web/node_modules/jest-circus/build/jestAdapterInit.js:789:3)
    at runAndTransformResultsToJestFormat (/workspace/web/node_modules/jest-circus/build/jestAdapterInit.js:2300:21)
    at jestAdapter (/workspace/web/node_modules/jest-circus/build/runner.js:111:19)
    at runTestInternal (/workspace/web/node_modules/jest-runner/build/index.js:247:16)
    at runTest (/workspace/web/node_modules/jest-runner/build/index.js:315:7)</failure>
    </testcase>
    <testcase classname=" skipped" name=" skipped" time="0">
      <skipped/>
    </testcase>
    <testcase classname=" hangs" name=" hangs" time="0.051">
      <failure>Error: thrown: &quot;Exceeded timeout of 50 ms for a test.
Add a timeout value to this test to increase the timeout, if this is a long-running test. See https://jestjs.io/docs/api#testname-fn-timeout.&quot;
    at _getError (/workspace/web/node_modules/jest-circus/build/jestAdapterInit.js:1985:12)
    at Array.map (&lt;anonymous&gt;)
    at makeSingleTestResult (/workspace/web/node_modules/jest-circus/build/jestAdapterInit.js:1915:38)
    at makeTestResults (/workspace/web/node_modules/jest-circus/build/jestAdapterInit.js:1945:26)
    at makeRunResult (/workspace/web/node_modules/jest-circus/build/jestAdapterInit.js:1876:18)
    at run (/workspace/web/node_modules/jest-circus/build/jestAdapterInit.js:797:35)
    at runAndTransformResultsToJestFormat (/workspace/web/node_modules/jest-circus/build/jestAdapterInit.js:2300:21)
    at jestAdapter (/workspace/web/node_modules/jest-circus/build/runner.js:111:19)
    at runTestInternal (/workspace/web/node_modules/jest-runner/build/index.js:247:16)
    at runTest (/workspace/web/node_modules/jest-runner/build/index.js:315:7)

[cause]: Error: thrown: &quot;Exceeded timeout of 50 ms for a test.
Add a timeout value to this test to increase the timeout, if this is a long-running test. See https://jestjs.io/docs/api#testname-fn-timeout.&quot;
    at Object.test (/workspace/web/jest/my cart.test.js:23:1)
    at ModuleExecutor.exec (/workspace/web/node_modules/jest-runtime/build/index.js:3055:26)
    at CjsLoader.loadModule (/workspace/web/node_modules/jest-runtime/build/index.js:440:36)
    at CjsLoader.requireModule (/workspace/web/node_modules/jest-runtime/build/index.js:335:12)
    at Runtime.requireModule (/workspace/web/node_modules/jest-runtime/build/index.js:4981:27)
    at jestAdapter (/workspace/web/node_modules/jest-circus/build/runner.js:96:13)
    at runTestInternal (/workspace/web/node_modules/jest-runner/build/index.js:247:16)
    at runTest (/workspace/web/node_modules/jest-runner/build/index.js:315:7)</failure>
    </testcase>
  </testsuite>
</testsuites>