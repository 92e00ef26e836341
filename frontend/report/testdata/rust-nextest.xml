<?xml version="1.0" encoding="UTF-8"?>
<testsuites name="nextest-run" tests="8" failures="6" errors="0" uuid="51222608-5166-47af-84dd-a85487b88b33" timestamp="2027-01-02T10:24:11.715+00:00" time="2.017">
    <testsuite name="shop-cart" tests="5" disabled="0" errors="0" failures="4">
        <testcase name="tests::asserts" classname="shop-cart" timestamp="2027-01-02T10:24:11.715+00:00" time="0.004">
            <failure message="thread &apos;tests::asserts&apos; (21513) panicked at crates/cart/src/lib.rs:19:9" type="test failure with exit code 101">thread &apos;tests::asserts&apos; (21513) panicked at crates/cart/src/lib.rs:19:9:
assertion `left == right` failed: wrong total
  left: 3
 right: 4
note: run with `RUST_BACKTRACE=1` environment variable to display a backtrace</failure>
            <system-out>
running 1 test
noise on stdout
test tests::asserts ... FAILED

failures:

failures:
    tests::asserts

test result: FAILED. 0 passed; 1 failed; 0 ignored; 0 measured; 5 filtered out; finished in 0.00s

</system-out>
            <system-err>
thread &apos;tests::asserts&apos; (21513) panicked at crates/cart/src/lib.rs:19:9:
assertion `left == right` failed: wrong total
  left: 3
 right: 4
note: run with `RUST_BACKTRACE=1` environment variable to display a backtrace
</system-err>
        </testcase>
        <testcase name="tests::nested::panics" classname="shop-cart" timestamp="2027-01-02T10:24:11.715+00:00" time="0.005">
            <failure message="thread &apos;tests::nested::panics&apos; (21514) panicked at crates/cart/src/lib.rs:6:12" type="test failure with exit code 101">thread &apos;tests::nested::panics&apos; (21514) panicked at crates/cart/src/lib.rs:6:12:
index out of bounds: the len is 0 but the index is 0
note: run with `RUST_BACKTRACE=1` environment variable to display a backtrace</failure>
            <system-out>
running 1 test
test tests::nested::panics ... FAILED

failures:

failures:
    tests::nested::panics

test result: FAILED. 0 passed; 1 failed; 0 ignored; 0 measured; 5 filtered out; finished in 0.00s

</system-out>
            <system-err>
thread &apos;tests::nested::panics&apos; (21514) panicked at crates/cart/src/lib.rs:6:12:
index out of bounds: the len is 0 but the index is 0
note: run with `RUST_BACKTRACE=1` environment variable to display a backtrace
</system-err>
        </testcase>
        <testcase name="tests::never_panics" classname="shop-cart" timestamp="2027-01-02T10:24:11.720+00:00" time="0.004">
            <failure message="note: test did not panic as expected at crates/cart/src/lib.rs:28:8" type="test failure with exit code 101">note: test did not panic as expected at crates/cart/src/lib.rs:28:8</failure>
            <system-out>
running 1 test
test tests::never_panics - should panic ... FAILED

failures:

---- tests::never_panics stdout ----
note: test did not panic as expected at crates/cart/src/lib.rs:28:8

failures:
    tests::never_panics

test result: FAILED. 0 passed; 1 failed; 0 ignored; 0 measured; 5 filtered out; finished in 0.00s

</system-out>
            <system-err></system-err>
        </testcase>
        <testcase name="tests::passes" classname="shop-cart" timestamp="2027-01-02T10:24:11.720+00:00" time="0.005">
        </testcase>
        <testcase name="tests::returns_error" classname="shop-cart" timestamp="2027-01-02T10:24:11.724+00:00" time="0.004">
            <failure message="Error: &quot;no price&quot;" type="test failure with exit code 101">Error: &quot;no price&quot;</failure>
            <system-out>
running 1 test
test tests::returns_error ... FAILED

failures:

failures:
    tests::returns_error

test result: FAILED. 0 passed; 1 failed; 0 ignored; 0 measured; 5 filtered out; finished in 0.00s

</system-out>
            <system-err>Error: &quot;no price&quot;
</system-err>
        </testcase>
    </testsuite>
    <testsuite name="shop-stock::shelf" tests="3" disabled="0" errors="0" failures="2">
        <testcase name="flaky" classname="shop-stock::shelf" timestamp="2027-01-02T10:24:11.730+00:00" time="0.004">
            <flakyFailure timestamp="2027-01-02T10:24:11.725+00:00" time="0.004" message="thread &apos;flaky&apos; (21523) panicked at crates/stock/tests/shelf.rs:15:5" type="test failure with exit code 101">thread &apos;flaky&apos; (21523) panicked at crates/stock/tests/shelf.rs:15:5:
assertion `left != right` failed
  left: Ok(&quot;1&quot;)
 right: Ok(&quot;1&quot;)
note: run with `RUST_BACKTRACE=1` environment variable to display a backtrace
                <system-out>
running 1 test
test flaky ... FAILED

failures:

failures:
    flaky

test result: FAILED. 0 passed; 1 failed; 0 ignored; 0 measured; 2 filtered out; finished in 0.00s

</system-out>
                <system-err>
thread &apos;flaky&apos; (21523) panicked at crates/stock/tests/shelf.rs:15:5:
assertion `left != right` failed
  left: Ok(&quot;1&quot;)
 right: Ok(&quot;1&quot;)
note: run with `RUST_BACKTRACE=1` environment variable to display a backtrace
</system-err>
            </flakyFailure>
        </testcase>
        <testcase name="unwraps" classname="shop-stock::shelf" timestamp="2027-01-02T10:24:11.733+00:00" time="0.004">
            <failure message="thread &apos;unwraps&apos; (21528) panicked at crates/stock/tests/shelf.rs:3:24" type="test failure with exit code 101">thread &apos;unwraps&apos; (21528) panicked at crates/stock/tests/shelf.rs:3:24:
called `Result::unwrap()` on an `Err` value: ParseIntError { kind: InvalidDigit }
note: run with `RUST_BACKTRACE=1` environment variable to display a backtrace</failure>
            <rerunFailure timestamp="2027-01-02T10:24:11.738+00:00" time="0.004" message="thread &apos;unwraps&apos; (21530) panicked at crates/stock/tests/shelf.rs:3:24" type="test failure with exit code 101">thread &apos;unwraps&apos; (21530) panicked at crates/stock/tests/shelf.rs:3:24:
called `Result::unwrap()` on an `Err` value: ParseIntError { kind: InvalidDigit }
note: run with `RUST_BACKTRACE=1` environment variable to display a backtrace
                <system-out>
running 1 test
test unwraps ... FAILED

failures:

failures:
    unwraps

test result: FAILED. 0 passed; 1 failed; 0 ignored; 0 measured; 2 filtered out; finished in 0.00s

</system-out>
                <system-err>
thread &apos;unwraps&apos; (21530) panicked at crates/stock/tests/shelf.rs:3:24:
called `Result::unwrap()` on an `Err` value: ParseIntError { kind: InvalidDigit }
note: run with `RUST_BACKTRACE=1` environment variable to display a backtrace
</system-err>
            </rerunFailure>
            <system-out>
running 1 test
test unwraps ... FAILED

failures:

failures:
    unwraps

test result: FAILED. 0 passed; 1 failed; 0 ignored; 0 measured; 2 filtered out; finished in 0.00s

</system-out>
            <system-err>
thread &apos;unwraps&apos; (21528) panicked at crates/stock/tests/shelf.rs:3:24:
called `Result::unwrap()` on an `Err` value: ParseIntError { kind: InvalidDigit }
note: run with `RUST_BACKTRACE=1` environment variable to display a backtrace
</system-err>
        </testcase>
        <testcase name="hangs" classname="shop-stock::shelf" timestamp="2027-01-02T10:24:11.728+00:00" time="2.004">
            <failure type="test timeout"/>
            <system-out>
running 1 test
</system-out>
            <system-err></system-err>
        </testcase>
    </testsuite>
</testsuites>
