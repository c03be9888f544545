package main

func Example() {
	main()
	// Output:
	// 2 × "charge order #: the gateway is down"
	// 1 × "order # has no address"
	// 2 of 2 redriven
	// charged alice for order 1 on attempt 1
	// charged alice for order 3 on attempt 1
}
