package main

func Example() {
	main()
	// Output:
	// BreakerOpened
	// BreakerClosed
	// dead letters: 0
}
