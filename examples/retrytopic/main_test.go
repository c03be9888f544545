package main

func Example() {
	main()
	// Output:
	// 1. stop on "bad credentials"
	// 2. retry up to 2 times on *main.gatewayError, waiting 100ms, doubling up to 30s
	// 3. move to "orders.retry" once, to be handled after 1s
	// 4. move to "orders.dlq", and publish to "payments.failed"
	// attempt 1 at order 1, read from orders
	// attempt 2 at order 1, read from orders
	// attempt 3 at order 1, read from orders
	// attempt 4 at order 1, read from orders.retry
	// dead letter from orders/0/0 after 4 failures
	// notified: gateway answered 503
}
