package main

func Example() {
	main()
	// Output:
	// attempt 1: busy; waiting 10ms
	// 1.08 <nil>
	// 0 after 1 attempt: no such currency
}
