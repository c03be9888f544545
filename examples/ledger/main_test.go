package main

func Example() {
	main()
	// Output:
	// charged bob for order 2
	// charged bob for order 4
	// restarting from offset 0
	// charged alice for order 1
	// charged alice for order 3
}
