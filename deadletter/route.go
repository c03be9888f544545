package deadletter

import (
	"context"
	"fmt"
	"strings"
)

// path is all that decides what becomes of a letter's copy.
type path struct {
	topic    string // that the copy goes to
	group    string // that failed
	toOrigin bool
}

func (r *Request) pathOf(l *Letter) path {
	if r.To != "" {
		return path{r.To, clip(l.Group, maxName), r.To == l.Origin.Topic && !l.borrowed}
	}
	return path{l.Origin.Topic, l.Group, true}
}

// route is a path, and what the broker's topics and groups make of it.
type route struct {
	path
	reading    reading
	refusal    string
	leavesOpen bool
	count      int // of the plan's letters
}

// routes are those of a plan's letters.
type routes struct {
	all     []route
	indexes map[path]uint16
}

// router finds the route of each letter.
type router struct {
	*cluster
	request *Request
	routes  routes
}

func newRouter(t *Topic, req *Request) *router {
	return &router{cluster: newCluster(t.outlet()), request: req, routes: routes{indexes: make(map[path]uint16)}}
}

// find returns the index of l's route.
func (r *router) find(ctx context.Context, l *Letter) (uint16, error) {
	p := r.request.pathOf(l)
	if i, ok := r.routes.indexes[p]; ok {
		return i, nil
	}
	if len(r.routes.all) == maxDestinations {
		return 0, fmt.Errorf("the letters name more than %d origins and groups; narrow the filter", maxDestinations)
	}
	p.topic, p.group = strings.Clone(p.topic), strings.Clone(p.group)
	found, err := r.judge(ctx, p)
	if err != nil {
		return 0, err
	}
	i := uint16(len(r.routes.all))
	r.routes.indexes[p], r.routes.all = i, append(r.routes.all, found)
	return i, nil
}

func (r *router) judge(ctx context.Context, p path) (found route, err error) {
	t, err := r.topic(ctx, p.topic)
	if err != nil {
		return found, err
	}
	switch found.path = p; {
	case !t.exists:
		found.refusal = fmt.Sprintf("its origin, %q, does not exist; name another destination", p.topic)
		return found, nil
	case t.compacted:
		found.refusal = fmt.Sprintf("%q is compacted, so the copy would replace a newer value of its key; "+
			"name as the destination a topic that is not compacted and that its group reads, such as its retry topic", p.topic)
		return found, nil
	case t.compactedErr != nil && !r.request.Force:
		found.refusal = fmt.Sprintf("%q may be compacted, and the copy would then replace a newer value of its key; "+
			"force it if you know that it is not. The check failed: %v", p.topic, t.compactedErr)
		return found, nil
	case r.request.Close:
		return found, nil
	}
	if found.reading, err = r.reading(ctx, p.group, p.topic); err != nil {
		return found, err
	}
	switch {
	case r.request.To != "":
		found.leavesOpen = found.reading != reads && (found.reading != noEvidence || !p.toOrigin)
	case r.request.Force:
	case found.reading == readsNoMore:
		found.refusal = fmt.Sprintf("its group, %q, no longer reads %q, and Mulligan groups would pass over the copy; "+
			"name as the destination a topic that it reads, or %[2]q for every group there, or force it", p.group, p.topic)
	case found.reading == undecided:
		found.refusal = fmt.Sprintf("the broker cannot tell whether its group, %q, still reads %q, as during a rebalance; try again, or force it", p.group, p.topic)
	}
	return found, nil
}

// recheck returns an error if a plan's routes no longer hold. Groups and topics can
// change while a preview waits for an answer.
func (r *router) recheck(ctx context.Context, routes []route) error {
	for _, was := range routes {
		if was.count == 0 {
			continue
		}
		now, err := r.judge(ctx, was.path)
		switch {
		case err != nil:
			return err
		case now.refusal != "":
			return fmt.Errorf("nothing was sent, because a letter of the plan is now refused: %s", now.refusal)
		case now.leavesOpen && !was.leavesOpen:
			return fmt.Errorf("nothing was sent, because %q is no longer known to read %q; make a new plan", was.group, was.topic)
		}
	}
	return nil
}

// addressee returns the one group that is to handle the copies on a route, if any.
func (r *Request) addressee(via *route) string {
	if r.To != "" {
		return ""
	}
	return via.group
}
