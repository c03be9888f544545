// Package deadletter shows why messages failed, and sends them back.
//
//	topic, err := deadletter.New(b, deadletter.Config{Topic: "orders.dlq"})
//	summary, err := topic.Summarize(ctx, deadletter.Filter{}, nil)
//	plan, err := topic.Plan(ctx, deadletter.Request{
//		Action: deadletter.Redrive,
//		Filter: deadletter.Filter{Causes: []deadletter.CauseID{summary.Causes()[0].ID}},
//	}, nil)
//	result, err := plan.Run(ctx, "ana", nil)
//
// It reads Mulligan's dead letters and those of other frameworks into one
// [Letter]. It joins no group, commits nothing and deletes nothing. What was
// redriven or dismissed is kept in a journal, which is another topic, so an
// action that was cut short resumes when it is run again. The journal also
// holds a lease, so that one action runs on a topic at a time.
//
// The mulligan command and package console are built on it.
package deadletter
