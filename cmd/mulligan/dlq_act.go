package main

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"io"
	"slices"
	"strings"
	"time"

	"github.com/mulligan/mulligan/broker"
	"github.com/mulligan/mulligan/deadletter"
	"github.com/mulligan/mulligan/internal/refusal"
)

// act plans, shows, asks and runs.
func (a *actionJob) act(ctx context.Context) error {
	asks := !a.yes && !a.dryRun
	if asks && !a.canAsk() {
		return exitf(exitUsage, "there is no terminal to ask on: add --dry-run to see what would be done, or --yes to do it")
	}
	a.request.Filter = a.filter
	a.request.OnWait = func(h deadletter.Holder) { a.remark("Waiting for %v.", h) }
	plan, err := a.topic.Plan(ctx, a.request, a.progress("Reading"))
	if a.endBar(); ctx.Err() != nil {
		return exitf(exitInterrupted, "interrupted; nothing was written")
	}
	if errors.Is(err, deadletter.ErrRequest) {
		return exitError{err, exitUsage}
	} else if err != nil {
		return err
	}
	if err := a.preview(plan, asks); err != nil {
		return err
	}
	if plan.Count == 0 && len(plan.LeftOut) == 0 && plan.AlreadySent == 0 && len(plan.Refused) == 0 {
		return exitf(exitNoLetter, "no letter in %q matches", a.topic.Config().Topic)
	}
	if a.dryRun {
		a.remark("This was a dry run: nothing was written.")
		return refusals(plan)
	}
	if asks && plan.Count > 0 {
		yes, err := a.ask(ctx, fmt.Sprintf("%s %s?", verbs[a.request.Action].order, counted(plan.Count, "letter")))
		if !yes {
			return cmp.Or(err, exitf(exitDeclined, "nothing was written"))
		}
	}
	result, err := plan.Run(ctx, cmp.Or(a.by, operator()), a.progress(verbs[a.request.Action].doing))
	a.endBar()
	if _, busy := errors.AsType[*deadletter.BusyError](err); busy {
		return exitError{err, exitBusy}
	}
	return a.report(ctx, plan, result, err)
}

// preview is out before anything is written. Whoever is asked sees it, wherever
// standard output goes.
func (a *actionJob) preview(plan *deadletter.Plan, asks bool) error {
	if asks {
		a.printPlan(a.remarks, plan)
	} else if !a.json {
		a.printPlan(a.out, plan)
	}
	if a.json {
		if err := a.printJSON(newPlanJSON(plan)); err != nil {
			return err
		}
	}
	return a.out.Flush()
}

func (a *actionJob) printPlan(w io.Writer, plan *deadletter.Plan) {
	line(w, "To %s: %s of %s", plan.Request.Action, counted(plan.Count, "letter"), a.topic.Config().Topic)
	for _, d := range plan.Destinations {
		line(w, "  %s to %s, addressed to %s", number(d.Count), d.Topic, cmp.Or(d.Group, "nobody"))
		if len(d.Readers) > 0 {
			line(w, "    read by %s", strings.Join(d.Readers, ", "))
		}
	}
	if plan.StayOpen > 0 {
		line(w, "Staying open: %s, whose group is not known to read %s; --close marks them as redriven", number(plan.StayOpen), plan.Request.To)
	}
	if plan.OverLimit > 0 {
		line(w, "Over the limit: %s", number(plan.OverLimit))
	}
	if len(plan.LeftOut) > 0 {
		line(w, "Left out: %s", statesText(plan.LeftOut))
	}
	if plan.Request.Action == deadletter.Restore && plan.LeftOut[deadletter.Redriven] > 0 {
		line(w, "  To reopen redriven letters, add --state redriven.")
	}
	if plan.DeliveryUnconfirmed && plan.LeftOut[deadletter.Redriven] > 0 {
		line(w, "  To send redriven letters again, add --state redriven.")
	}
	if plan.AlreadySent > 0 {
		line(w, "Left out: %s already sent to %s; --state all sends them again", number(plan.AlreadySent), plan.Request.To)
	}
	for _, r := range plan.Refused {
		line(w, "Refused: %s, the first at %v: %s", number(r.Count), r.First, r.Reason)
	}
	for _, warning := range plan.Warnings {
		line(w, "Warning: %s", warning)
	}
}

func refusals(plan *deadletter.Plan) error {
	refused := 0
	for _, r := range plan.Refused {
		refused += r.Count
	}
	if refused == 0 {
		return nil
	}
	return exitf(exitIncomplete, "refused %s; see --to and --force", counted(refused, "letter"))
}

// report prints the result of a run that ended with err.
func (a *actionJob) report(ctx context.Context, plan *deadletter.Plan, r deadletter.Result, err error) error {
	notReached := plan.Count - r.Done - r.Skipped - r.Failed - r.HeldBack - r.Unsure
	if a.json {
		_ = a.printJSON(resultJSON{"result", a.request.Action, r.Done, r.Skipped, r.Failed, r.HeldBack, r.Unsure, notReached, r.DeliveryUnconfirmed}) // Flush tells
	} else {
		line(a.out, "%s %s.", counted(r.Done, "letter"), verbs[a.request.Action].past)
		for _, rest := range []struct {
			count int
			what  string
		}{
			{r.Skipped, "skipped: someone else acted first, or retention deleted them"},
			{r.Failed, "failed: the broker refused the copies"},
			{r.HeldBack, "held back: an earlier letter of their key failed; dismiss that one, or fix why it was refused"},
			{r.Unsure, "may have been sent: another run repeats them"},
			{notReached, "not reached"},
		} {
			if rest.count > 0 {
				line(a.out, "%s %s.", number(rest.count), rest.what)
			}
		}
		if r.DeliveryUnconfirmed {
			line(a.out, "Delivery is unconfirmed: the MQTT broker may have dropped copies. Check that the consumer got them all.")
		}
	}
	if r.DeliveryUnconfirmed {
		a.remark("%s", howToSendAgain(plan.Places()))
	}
	switch left := plan.Count - r.Done - r.Skipped; {
	case err == nil || left == 0 && ctx.Err() != nil:
		return refusals(plan)
	case errors.Is(err, deadletter.ErrRequest):
		return exitError{err, exitUsage}
	case ctx.Err() != nil:
		return exitf(exitInterrupted, "interrupted. %s", a.howToResume(left))
	case left == r.Failed+r.HeldBack && refusal.OfMessage(err):
		return exitError{err, exitIncomplete}
	default:
		return fmt.Errorf("%w\n%s", err, a.howToResume(left))
	}
}

// howToSendAgain names a run's letters by their places, unless those are too many to type.
func howToSendAgain(places []broker.Span) string {
	const advice, maxPlaces = "To send these letters again, run the same command with --state open,redriven", 100
	if len(places) > maxPlaces {
		return advice + ". That also takes the letters that earlier runs sent."
	}
	at := make([]string, len(places))
	for i, s := range places {
		at[i] = fmt.Sprintf("%d/%d-%d", s.Partition, s.Start, s.End-1)
	}
	return advice + " --at " + strings.Join(at, ",") + " in place of your filters."
}

// howToResume names the flags that would mean something else a second time: a
// limit counts anew, and an age moves with the clock.
func (a *actionJob) howToResume(left int) string {
	var changes []string
	if a.request.Limit > 0 {
		changes = append(changes, fmt.Sprint("--limit ", left))
	}
	if since := a.filter.Since; !since.IsZero() {
		changes = append(changes, "--since "+since.UTC().Format(time.RFC3339Nano))
	}
	if until := a.filter.Until; !until.IsZero() {
		changes = append(changes, "--until "+until.UTC().Format(time.RFC3339Nano))
	}
	advice := "To resume, run the same command again"
	if len(changes) > 0 {
		advice += ", with these in place of yours: " + strings.Join(changes, " ")
	}
	if a.request.Action == deadletter.Redrive && slices.Contains(a.filter.States, deadletter.Redriven) {
		advice += "\nSince --state takes redriven letters, that also repeats what this run sent; narrow it with --at."
	}
	return advice
}
