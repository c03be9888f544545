// Package broker holds the message that handlers receive and the interfaces
// that a message broker implements.
//
// Programs need [Message], [Headers] and perhaps [Send]. The rest is for people
// who write a broker: a [Broker] opens a [Subscription], which yields one
// [Session] for each assignment of partitions, and a [Writer] stores copies and
// notifications. Package brokertest checks an implementation.
//
// A broker with offsets is also a [Log]. One without presents each connection as
// a session that is an [Acker].
package broker
