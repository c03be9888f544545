package console

import (
	"cmp"
	"net/http"
	"slices"
	"strconv"
	"time"

	"github.com/mulligan/mulligan/broker"
	"github.com/mulligan/mulligan/consumer"
)

const shownWaiting = 100

type consumerView struct {
	consumer.Status
	Number      int // in Config.Consumers
	Group       string
	Routes      []consumer.Route
	Throttled   bool
	Waiting     []consumer.Unsettled // the held first, then the oldest
	MoreWaiting int
}

func (c *Console) showConsumers(v *visit) error {
	if len(c.cfg.Consumers) == 0 {
		return refuse(http.StatusNotFound, "this console does not run beside a consumer")
	}
	var views []consumerView
	for i, each := range c.cfg.Consumers {
		view := consumerView{Status: each.Status(), Number: i, Group: each.Group(), Routes: each.Routes()}
		view.Throttled = time.Now().Before(view.ThrottledUntil)
		var held, others []consumer.Unsettled
		for _, p := range view.Partitions {
			for _, m := range p.Oldest {
				if c.cfg.Mask != nil {
					m.Error = "" // it may quote the message, which is not here to be masked
				}
				if m.Activity == consumer.Held {
					held = append(held, m)
				} else if m.Activity == consumer.Waiting || m.Attempts > 0 {
					others = append(others, m)
				}
			}
		}
		slices.SortStableFunc(others, func(a, b consumer.Unsettled) int { return cmp.Compare(b.Age, a.Age) })
		all := slices.Concat(held, others)
		view.Waiting, view.MoreWaiting = all[:min(len(all), shownWaiting)], max(0, len(all)-shownWaiting)
		views = append(views, view)
	}
	c.render(v, http.StatusOK, "consumers", frame{Title: "Consumers", Tab: "consumers", Poll: time.Second, Body: views})
	return nil
}

func (c *Console) control(v *visit, do Permission) error {
	who, err := c.authorize(v.r, do)
	if err != nil {
		return err
	}
	form := v.r.PostForm
	number, err := strconv.Atoi(form.Get("consumer"))
	if err != nil || number < 0 || number >= len(c.cfg.Consumers) {
		return refuse(http.StatusBadRequest, "the form names no consumer of this console")
	}
	target := c.cfg.Consumers[number]
	log := c.cfg.Logger.With("action", do, "group", target.Group(), "by", who)
	switch do {
	case Pause:
		target.Pause()
	case Resume:
		target.Resume()
	default:
		how, known := map[string]consumer.Release{"now": consumer.TryNow, "next": consumer.NextStep}[form.Get("how")]
		span, err := c.cfg.Topic.ParsePlace(form.Get("place"))
		if !known || err != nil || span.End-span.Start != 1 {
			return refuse(http.StatusBadRequest, "the form does not say which message to release, and how")
		}
		at := broker.Position{Topic: form.Get("topic"), Partition: span.Partition, Offset: span.Start}
		if err := target.Release(at, how); err != nil {
			return problem{http.StatusConflict, err}
		}
		log = log.With("message", at.String(), "how", form.Get("how"))
	}
	log.Info("console: consumer controlled")
	v.redirect("?consumers")
	return nil
}
