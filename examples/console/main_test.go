package main

func Example() {
	main()
	// Output:
	// bo sees the card as ****1111
	// bo's redrive: Forbidden
}
