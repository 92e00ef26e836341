<?xml version="1.0" encoding="UTF-8"?>
<testsuites tests="13" failures="10" errors="0" time="2.077707">
	<testsuite tests="9" failures="5" skipped="1" time="0.003000" name="example.com/shop/cart" timestamp="2027-01-02T10:34:39Z">
		<properties>
			<property name="go.version" value="go1.26.8 linux/amd64"></property>
		</properties>
		<testcase classname="example.com/shop/cart" name="TestAssert" time="0.000000">
			<failure message="Failed" type="">=== RUN   TestAssert&#xA;noise on stdout&#xA;    cart_test.go:12: total:&#xA;         got 3&#xA;        want 4&#xA;--- FAIL: TestAssert (0.00s)&#xA;</failure>
		</testcase>
		<testcase classname="example.com/shop/cart" name="TestTable/café/inner" time="0.000000">
			<failure message="Failed" type="">=== RUN   TestTable/café/inner&#xA;    cart_test.go:21: wrong price&#xA;--- FAIL: TestTable/café/inner (0.00s)&#xA;</failure>
		</testcase>
		<testcase classname="example.com/shop/cart" name="TestTable/café" time="0.000000">
			<failure message="Failed" type="">=== RUN   TestTable/café&#xA;=== PAUSE TestTable/café&#xA;=== CONT  TestTable/café&#xA;--- FAIL: TestTable/café (0.00s)&#xA;</failure>
		</testcase>
		<testcase classname="example.com/shop/cart" name="TestTable" time="0.000000">
			<failure message="Failed" type="">=== RUN   TestTable&#xA;--- FAIL: TestTable (0.00s)&#xA;</failure>
		</testcase>
		<testcase classname="example.com/shop/cart" name="Example" time="0.000000">
			<failure message="Failed" type="">=== RUN   Example&#xA;--- FAIL: Example (0.00s)&#xA;got:&#xA;three&#xA;want:&#xA;four&#xA;</failure>
		</testcase>
		<testcase classname="example.com/shop/cart" name="TestSkip" time="0.000000">
			<skipped message="=== RUN   TestSkip&#xA;    cart_test.go:28: needs a till&#xA;--- SKIP: TestSkip (0.00s)&#xA;"></skipped>
		</testcase>
		<testcase classname="example.com/shop/cart" name="TestPass" time="0.000000"></testcase>
		<testcase classname="example.com/shop/cart" name="TestTable/one_item/inner" time="0.000000"></testcase>
		<testcase classname="example.com/shop/cart" name="TestTable/one_item" time="0.000000"></testcase>
	</testsuite>
	<testsuite tests="1" failures="1" time="2.005000" name="example.com/shop/slow" timestamp="2027-01-02T10:34:39Z">
		<properties>
			<property name="go.version" value="go1.26.8 linux/amd64"></property>
		</properties>
		<testcase classname="" name="TestMain" time="0.000000">
			<failure message="Failed" type="">panic: test timed out after 2s&#xA;&#x9;running tests:&#xA;&#x9;&#x9;TestHang (2s)&#xA;&#xA;goroutine 5 [running]:&#xA;testing.(*M).startAlarm.func1()&#xA;&#x9;testing/testing.go:2802 +0x354&#xA;created by time.goFunc&#xA;&#x9;time/sleep.go:215 +0x2d&#xA;&#xA;goroutine 1 [chan receive]:&#xA;testing.(*T).Run(0x207166e54008, {0x5857e8?, 0x0?}, 0x592e30)&#xA;&#x9;testing/testing.go:2109 +0x4e5&#xA;testing.runTests.func1(0x207166e54008)&#xA;&#x9;testing/testing.go:2585 +0x3e&#xA;testing.tRunner(0x207166e54008, 0x207166e0ec58)&#xA;&#x9;testing/testing.go:2036 +0xea&#xA;testing.runTests({0x587ba6, 0x10}, {0x589537, 0x15}, 0x207166e20048, {0x6c9270, 0x1, 0x1}, {0xc2c6529076a6b203, 0x77386dec, ...})&#xA;&#x9;testing/testing.go:2583 +0x505&#xA;testing.(*M).Run(0x207166e121e0)&#xA;&#x9;testing/testing.go:2443 +0x6ac&#xA;main.main()&#xA;&#x9;_testmain.go:46 +0x9b&#xA;&#xA;goroutine 19 [sleep]:&#xA;time.Sleep(0x34630b8a000)&#xA;&#x9;runtime/time.go:363 +0x165&#xA;example.com/shop/slow.TestHang(0x207166e54248?)&#xA;&#x9;example.com/shop/slow/slow_test.go:9 +0x1d&#xA;testing.tRunner(0x207166e54248, 0x592e30)&#xA;&#x9;testing/testing.go:2036 +0xea&#xA;created by testing.(*T).Run in goroutine 1&#xA;&#x9;testing/testing.go:2101 +0x4c5&#xA;FAIL&#x9;example.com/shop/slow&#x9;2.005s&#xA;</failure>
		</testcase>
		<testcase classname="example.com/shop/slow" name="TestHang" time="-0.000000">
			<failure message="Failed" type="">=== RUN   TestHang&#xA;</failure>
		</testcase>
	</testsuite>
	<testsuite tests="3" failures="3" time="0.004000" name="example.com/shop/stock" timestamp="2027-01-02T10:34:39Z">
		<properties>
			<property name="go.version" value="go1.26.8 linux/amd64"></property>
		</properties>
		<testcase classname="example.com/shop/stock" name="TestAssert" time="0.000000">
			<failure message="Failed" type="">=== RUN   TestAssert&#xA;    cart_test.go:6: same name, other package&#xA;--- FAIL: TestAssert (0.00s)&#xA;</failure>
		</testcase>
		<testcase classname="example.com/shop/stock" name="TestPanic/empty" time="0.000000">
			<failure message="Failed" type="">=== RUN   TestPanic/empty&#xA;--- FAIL: TestPanic/empty (0.00s)&#xA;</failure>
		</testcase>
		<testcase classname="example.com/shop/stock" name="TestPanic" time="0.000000">
			<failure message="Failed" type="">=== RUN   TestPanic&#xA;--- FAIL: TestPanic (0.00s)&#xA;panic: runtime error: index out of range [0] with length 0 [recovered, repanicked]&#xA;&#xA;goroutine 21 [running]:&#xA;testing.tRunner.func1.2({0x574440, 0x34c8739dc000})&#xA;&#x9;testing/testing.go:1974 +0x232&#xA;testing.tRunner.func1()&#xA;&#x9;testing/testing.go:1977 +0x349&#xA;panic({0x574440?, 0x34c8739dc000?})&#xA;&#x9;runtime/panic.go:860 +0x13a&#xA;example.com/shop/stock.First(...)&#xA;&#x9;example.com/shop/stock/stock.go:4&#xA;example.com/shop/stock.TestPanic.func1(0x34c8739d46c8?)&#xA;&#x9;example.com/shop/stock/cart_test.go:11 +0xa&#xA;testing.tRunner(0x34c8739d46c8, 0x592f08)&#xA;&#x9;testing/testing.go:2036 +0xea&#xA;created by testing.(*T).Run in goroutine 20&#xA;&#x9;testing/testing.go:2101 +0x4c5&#xA;</failure>
		</testcase>
	</testsuite>
</testsuites>