package consumer

import (
	"fmt"
	"hash/crc32"
	"math"
	"reflect"
	"slices"
	"time"

	"github.com/mulligan/mulligan/errorpolicy"
	"github.com/mulligan/mulligan/internal/moveheader"
)

// route is a Route, ready for use.
type route struct {
	Route
	label string // what precedes its fields' names in an error
	steps []stepInfo
	mover moveheader.Mover

	filtered bool // a step has ApplyWhen
}

type stepInfo struct {
	*errorpolicy.Step

	name      string
	readBack  bool // it moves to a topic that the consumer reads
	addressed bool // and its copies are for this group alone
	returns   bool // its copies come back to the same route

	outlet      int   // of its move
	noteOutlets []int // by notification
}

// inPlaceWait returns the most that r's steps have one message wait, all together.
func (r *route) inPlaceWait() (total time.Duration) {
	for _, step := range r.steps {
		total += min(step.InPlaceWait, math.MaxInt64-total)
	}
	return total
}

// Group returns the consumer's group.
func (c *Consumer) Group() string { return c.cfg.Group }

// Routes returns a copy of every route. The first is that of Config.Topics, if
// there is one. Retry topics are not among Topics; the chain's steps name them.
func (c *Consumer) Routes() []Route {
	routes := make([]Route, len(c.routes))
	for i, r := range c.routes {
		routes[i] = r.Route
		routes[i].Topics, routes[i].Batch.RetryWhole = slices.Clone(r.Topics), slices.Clone(r.Batch.RetryWhole)
	}
	return routes
}

// routesOf returns the routes of cfg, and the topics that they read. It adds the
// brokers that they write to, to out.
func routesOf(cfg *Config, out *outlets) ([]*route, map[string]*topic) {
	var routes []*route
	add := func(label string, spec Route) {
		spec.Topics, spec.Batch = slices.Clone(spec.Topics), spec.Batch.withDefaults()
		r := &route{Route: spec, label: label}
		// Counts stay good while each step does the same thing in the same place,
		// so tuning a limit or a backoff does not reset the copies under way.
		shape := crc32.NewIEEE()
		_, _ = fmt.Fprintf(shape, "%q", cfg.Group)
		for _, step := range spec.OnError.Steps() {
			info := stepInfo{Step: &step, name: step.String(), outlet: out.indexOf(step.Via)}
			for _, n := range step.Notifications {
				info.noteOutlets = append(info.noteOutlets, out.indexOf(n.Via))
			}
			r.steps, r.filtered = append(r.steps, info), r.filtered || step.Conditional
			_, _ = fmt.Fprintf(shape, " %v %q %t", step.Action, step.Topic, step.RetryTopic)
		}
		r.mover = moveheader.Mover{Group: cfg.Group, Topics: spec.Topics, Fingerprint: fmt.Sprintf("%08x", shape.Sum32()), IDHeader: cfg.MessageIDHeader}
		routes = append(routes, r)
	}
	if main := (Route{cfg.Topics, cfg.Handler, cfg.Batch, cfg.OnError}); len(cfg.Routes) == 0 || !reflect.ValueOf(main).IsZero() {
		add("", main)
	}
	for i, spec := range cfg.Routes {
		add(fmt.Sprintf("Routes[%d].", i), spec)
	}
	topics := topicsOf(routes)
	for _, r := range routes {
		for i := range r.steps {
			info := &r.steps[i]
			to := topics[info.Topic]
			info.readBack = info.outlet == own && to != nil
			info.addressed = info.readBack && !info.DeadLetter
			info.returns = info.readBack && (info.RetryTopic || to.source == r || to.source == nil)
		}
	}
	return routes, topics
}

// topic is a topic that the consumer reads.
type topic struct {
	source  *route   // that lists it; nil for a retry topic
	retries []*route // that use it as a retry topic
}

func topicsOf(routes []*route) map[string]*topic {
	topics := make(map[string]*topic)
	for _, r := range routes {
		for _, name := range r.Topics {
			topics[name] = &topic{source: r}
		}
	}
	for _, r := range routes {
		for _, step := range r.OnError.Steps() {
			if !step.RetryTopic {
				continue
			}
			if topics[step.Topic] == nil {
				topics[step.Topic] = new(topic)
			}
			if t := topics[step.Topic]; !slices.Contains(t.retries, r) {
				t.retries = append(t.retries, r)
			}
		}
	}
	return topics
}

// usual returns the route of a message that is addressed to nobody.
func (t *topic) usual() *route {
	if t.source != nil {
		return t.source
	}
	return t.retries[0]
}

// routeOf returns the route of a copy in t that is addressed to this group, or nil
// if the route that moved it is not in this consumer.
func (c *Consumer) routeOf(t *topic, a moveheader.Address) *route {
	from := c.topics[a.Route]
	switch {
	case a.Due.IsZero() && (t.source != nil || from == t): // handed to a route, or redriven
		return t.usual()
	case from == nil:
		return nil
	}
	return from.source
}

// routeOfOrigin returns the route of the origin of a copy in the retry topic t, or nil.
func (c *Consumer) routeOfOrigin(t *topic, a moveheader.Address) *route {
	if from := c.topics[a.Route]; t.source == nil && from != nil {
		return from.source
	}
	return nil
}
