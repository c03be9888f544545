package main

func Example() {
	main()
	// Output:
	// releasing orders/0/0: looks like fraud
	// charged order 2
	// ready: 200
	// dead letters: 1
}
