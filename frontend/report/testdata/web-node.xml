<?xml version="1.0" encoding="utf-8"?>
<testsuites>
	<testcase name="passes" time="0.000671" classname="test"/>
	<testsuite name="outer" time="0.001380" disabled="0" errors="0" tests="2" failures="2" skipped="0" hostname="vm">
		<testcase name="asserts" time="0.000789" classname="test" failure="Expected values to be strictly equal:3 !== 4">
			<failure type="testCodeFailure" message="Expected values to be strictly equal:3 !== 4">
Error [ERR_TEST_FAILURE]: Expected values to be strictly equal:

3 !== 4

    at new Promise (&lt;anonymous>)
    at Array.map (&lt;anonymous>) {
  code: 'ERR_TEST_FAILURE',
  failureType: 'testCodeFailure',
  cause: AssertionError [ERR_ASSERTION]: Expected values to be strictly equal:
  
  3 !== 4
  
      at TestContext.&lt;anonymous> (/workspace/web/node/cart.test.js:9:12)
      at Test.runInAsyncScope (node:async_hooks:206:9)
      at Test.run (node:internal/test_runner/test:796:25)
      at Test.start (node:internal/test_runner/test:702:17)
      at node:internal/test_runner/test:1133:71
      at node:internal/per_context/primordials:482:82
      at new Promise (&lt;anonymous>)
      at new SafePromise (node:internal/per_context/primordials:450:29)
      at node:internal/per_context/primordials:482:9
      at Array.map (&lt;anonymous>) {
    generatedMessage: true,
    code: 'ERR_ASSERTION',
    actual: 3,
    expected: 4,
    operator: 'strictEqual'
  }
}
			</failure>
		</testcase>
		<testsuite name="inner" time="0.000279" disabled="0" errors="0" tests="1" failures="1" skipped="0" hostname="vm">
			<testcase name="throws" time="0.000105" classname="test" failure="Cannot read properties of undefined (reading 'price')">
				<failure type="testCodeFailure" message="Cannot read properties of undefined (reading 'price')">
Error [ERR_TEST_FAILURE]: Cannot read properties of undefined (reading 'price')
    at new Promise (&lt;anonymous>)
    at Array.map (&lt;anonymous>) {
  code: 'ERR_TEST_FAILURE',
  failureType: 'testCodeFailure',
  cause: TypeError [Error]: Cannot read properties of undefined (reading 'price')
      at exports.first (/workspace/web/src/cart.js:2:19)
      at TestContext.&lt;anonymous> (/workspace/web/node/cart.test.js:13:7)
      at Test.runInAsyncScope (node:async_hooks:206:9)
      at Test.run (node:internal/test_runner/test:796:25)
      at Test.start (node:internal/test_runner/test:702:17)
      at node:internal/test_runner/test:1133:71
      at node:internal/per_context/primordials:482:82
      at new Promise (&lt;anonymous>)
      at new SafePromise (node:internal/per_context/primordials:450:29)
      at node:internal/per_context/primordials:482:9
}
				</failure>
			</testcase>
		</testsuite>
	</testsuite>
	<testcase name="skipped" time="0.000077" classname="test">
		<skipped type="skipped" message="true"/>
	</testcase>
	<!-- tests 4 -->
	<!-- suites 2 -->
	<!-- pass 1 -->
	<!-- fail 2 -->
	<!-- cancelled 0 -->
	<!-- skipped 1 -->
	<!-- todo 0 -->
	<!-- duration_ms 42.90773 -->
</testsuites>
