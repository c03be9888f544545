package planted

// plant is a fault, which the tests of the package checks must catch.
type plant struct {
	name, checks string
	edits        []edit
}

// edit replaces sound, which occurs once in file, with faulty.
type edit struct{ file, sound, faulty string }

const simulation = "./internal/simulation"

var plants = []plant{
	{"commit before the move is confirmed", simulation, []edit{{"consumer/commit.go",
		"first := p.entries.First(); first != nil {", "first := p.entries.First(); first != nil && first.Value.state != writing {"}}},
	{"commit past a gap", simulation, []edit{{"consumer/commit.go",
		"first := p.entries.First(); first != nil {", "first := p.entries.First(); first != nil && p.order == ByPartition {"}}},
	{"commit an old offset at a revoke", simulation, []edit{{"consumer/commit.go",
		"offset := p.firstUnsettled()\n", "offset := p.firstUnsettled()\nif p.closed { offset = max(p.claim.Offset, 0) }\n"}}},
	{"forget that a failed commit may still arrive", "./consumer", []edit{{"consumer/commit.go",
		"doubted := start.Before(c.doubtUntil)", "doubted := false"}}},
	{"keep counts over a revoke", simulation, []edit{{"consumer/partition.go",
		"p.g.orphans.Leave(d.msg, t.attempts)", "m := d.msg; m.Partition = broker.NoPartition; p.g.orphans.Leave(m, t.attempts)"}, {"consumer/intake.go",
		"if d.msg.Partition == broker.NoPartition {", "if m := d.msg; true { m.Partition, m.Redelivered = broker.NoPartition, true"}, {"consumer/intake.go",
		"orphans.Adopt(d.msg)", "orphans.Adopt(m)"}}},
	{"ignore the ledger", simulation, []edit{{"consumer/intake.go",
		"case p.inherited.Finished(d.msg.Offset, d.msg.Key):", "case false:"}}},
	{"trust a stale ledger", simulation, []edit{{"consumer/buffer.go",
		"p.inherited != nil && p.inherited.Mark > b.End", "false"}}},
	{"leave a stuck key out of the ledger", simulation, []edit{{"internal/ledger/ledger.go",
		"ok && offset >= first {", "ok && offset == first {"}}},
	{"keep the mark of a ledger that overflows", simulation, []edit{{"internal/ledger/format.go",
		"mark, list, last = it.from, nil, p.Offset", "list, last = nil, p.Offset"}}},
	{"acknowledge before the move is confirmed", simulation, []edit{{"consumer/failure.go",
		"moved := t.stamp(dr)", "p.ack(e.Value.msg.Offset); moved := t.stamp(dr)"}}},
	{"retry before the wait is over", simulation, []edit{{"consumer/failure.go",
		"p.wait(e, t.decision.Wait)", "p.wait(e, t.decision.Wait*9/10)"}}},
	{"handle a retry copy before it is due", simulation, []edit{{"consumer/intake.go",
		"wait := time.Until(t.due); wait > 0", "wait := time.Until(t.due); wait > 100*time.Millisecond"}}},
	{"let a batch take in a copy that is not due", simulation, []edit{{"consumer/gather.go",
		"(t.verdict != nil || time.Now().Before(t.due))", "(t.verdict != nil || time.Now().IsZero())"}}},
	{"free the lane during a retry", simulation, []edit{{"consumer/failure.go",
		"p.wait(e, t.decision.Wait)", "p.leaveLane(e); p.wait(e, t.decision.Wait)"}}},
	{"settle the rest of a batch in which nothing was done", simulation, []edit{{"consumer/batch.go",
		"part, named := b.parts[0], 0", "part, named := b.parts[0], 0; result.othersDone = true"}}},
	{"run a message beside a call that outlasted its session", simulation, []edit{{"consumer/partition.go",
		"p.hasStrays = g.strays.any()", ""}}},
	{"publish before the move is confirmed", simulation, []edit{{"consumer/write.go",
		"*moved, o)\n", "*moved, o)\nfor _, n := range notes { p.g.writers[n.outlet].Write(n.Message, ignored{o}) }; o.notes = nil\n"}, {"consumer/write.go",
		"// note is a", "type ignored struct{ broker.Receipt }\nfunc (ignored) Shrink(m broker.Message) (broker.Message, bool) { return m, false }\nfunc (ignored) Done(error) {}\n// note is a"}}},
	{"let a refused write pass for a confirmed one", simulation, []edit{{"consumer/write.go",
		"if err != nil {\n\t\to.refused", "if errors.Is(err, broker.ErrClosed) {\n\t\to.refused"}}},
	{"let a refused write fall through to the next policy", simulation, []edit{{"consumer/write.go",
		"o.p.stopAt(o.e, o.attempts, errors.Join(err, o.err), err.Error())",
		"if t := o.p.troubleOf(o.e); !o.p.closed { o.e.Value.outgoing, t.verdict = nil, o.err; o.p.makeReady(o.e); o.p.schedule() }"}}},
	{"allow one attempt too many", simulation, []edit{{"errorpolicy/rule.go",
		"count >= r.step.Limit", "count > r.step.Limit"}}},
	{"lose the counts in a retry topic", simulation, []edit{{"internal/moveheader/read.go",
		"counts[i] = int(n)", "counts[i] = int(n) / 2"}}},
	{"take the counts of another copy", "./identity", []edit{{"identity/counter.go",
		"m.Headers.Get(broker.HeaderPolicyAttempts), m.Headers.Get(broker.HeaderRetryAt)}", `"", ""}`}}},
	{"start a call during a pause", "./consumer", []edit{{"consumer/guard.go",
		" && p.g.valve.Open() {", " {"}}},
	{"run the next killer before the last is moved", "./consumer", []edit{{"consumer/gate.go",
		"(!careful || g.awaitCondemned()) && ", ""}}},
	{"let a brief owner hide a crash", "./consumer", []edit{{"consumer/guard.go",
		" && p.cleared() {", " {"}}},
	{"never wake an excused message", simulation, []edit{{"consumer/excuse.go",
		"g.gate.excused.add(t)", ""}}},
	{"keep the memory of a settled message", simulation, []edit{{"consumer/buffer.go",
		"n := d.charged + p.unpin(d); n > 0", "n := p.unpin(d); n > 0"}}},
	{"leave the workers running", simulation, []edit{{"consumer/consumer.go",
		"r.workers.Close(c.strays.count())", ""}}},

	{"queue: acknowledge past an unsettled delivery", simulation, []edit{{"internal/queue/ack.go",
		"len(t.items) > 0 && t.items[0].settled {", "len(t.items) > 0 && (t.items[0].settled || len(t.items) > 1 && t.items[1].settled) {"}}},
	{"queue: confirm a write whose outcome is unknown", simulation, []edit{{"internal/queue/writer.go",
		"round[again], again, trouble = w, again+1, err\n\t\t\tcontinue", "trouble, err = err, nil"}}},
	{"queue: acknowledge out of order where that is not allowed", "./internal/queue", []edit{{"internal/queue/ack.go",
		"if !in.inOrder {\n", "if true {\n"}}},

	{"kafka: wait for the leader alone", "./broker/kafka", []edit{{"broker/kafka/queue.go",
		"kafkago.RequireAll", "kafkago.RequireOne"}}},
	{"kafka: ignore the error code of a write", "./broker/kafka", []edit{{"broker/kafka/queue.go",
		"return codeError(p.ErrorCode, p.ErrorMessage)", "return codeError(0, p.ErrorMessage)"}}},
	{"kafka: commit for a session that is over", "./broker/kafka", []edit{{"broker/kafka/commit.go",
		"if s.held.Err() != nil {", "if false {"}}},

	{"dead letters: journal a letter whose copy was refused", "./deadletter", []edit{{"deadletter/flight.go",
		"switch {\n\tcase err == nil:\n", "switch {\n\tcase !errors.Is(err, broker.ErrClosed):\n"}}},
	{"dead letters: journal a letter before its copy is confirmed", "./deadletter", []edit{{"deadletter/flight.go",
		"w.WriteTo(out.partition, out.Message, c)", "c.Done(nil); w.WriteTo(out.partition, out.Message, &journalReceipt{lease: f.lease, left: 1, done: func(error) {}})"}}},
}
