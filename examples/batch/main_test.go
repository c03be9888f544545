package main

func Example() {
	main()
	// Output:
	// inserted [{1} {2}]
	// inserted [{5}]
	// dead letter: {"cents":0}
	// dead letter: not JSON
}
