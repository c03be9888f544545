// Package broker holds the message that handlers receive and the interfaces
// that a message broker implements.
//
// Programs need [Message], [Headers] and perhaps [Send]. The rest is for people
// who write a broker: a [Broker] opens a [Subscription], which yields one
// [Session] for each assignment of partitions, and a [Writer] stores copies and
// notifications. Package brokertest checks an implementation.
//
// A broker without offsets presents each connection as a session of one
// partition, [NoPartition], and numbers the deliveries in it.
package broker
