package main

func Example() {
	main()
	// Output:
	// crashed; restarting
	// crashed; restarting
	// crashed; restarting
	// crashed; restarting
	// dead letter "fatal": the process crashed twice while this message was running
}
