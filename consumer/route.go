package consumer

import (
	"fmt"
	"hash/crc32"
	"reflect"
	"slices"

	"github.com/mulligan/mulligan/internal/moveheader"
)

// route is a Route, ready for use.
type route struct {
	Route
	label string // what precedes its fields' names in an error
	steps []stepInfo
	mover moveheader.Mover
}

type stepInfo struct {
	name      string
	addressed bool // it moves to a topic that the consumer reads

	outlet      int   // of its move
	noteOutlets []int // by notification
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
			info := stepInfo{name: step.String(), outlet: out.indexOf(step.Via)}
			for _, n := range step.Notifications {
				info.noteOutlets = append(info.noteOutlets, out.indexOf(n.Via))
			}
			r.steps = append(r.steps, info)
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
		for i, step := range r.OnError.Steps() {
			r.steps[i].addressed = r.steps[i].outlet == own && topics[step.Topic] != nil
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

// routeOf returns the route of a copy addressed to this group, or nil if the
// route that moved it is gone and no other stands out.
func (c *Consumer) routeOf(t *topic, a moveheader.Address) *route {
	if t.source != nil && a.Due.IsZero() {
		return t.source
	}
	if from := c.topics[a.Route]; from != nil && from.source != nil {
		return from.source
	}
	if t.source == nil && len(t.retries) > 1 && !a.Due.IsZero() {
		return nil
	}
	return t.usual()
}
