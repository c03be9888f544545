package main

func Example() {
	main()
	// Output:
	// attempt 1 is in the dead letter's trace: true
	// attempt 2 is in the dead letter's trace: true
	// attempt 3 is in the dead letter's trace: true
	// mulligan_moves_total{messaging_consumer_group_name="billing",messaging_destination_name="orders",messaging_system_name="memory",mulligan_role="dead_letter",mulligan_to="orders.dlq"} 1
}
