package mqtt

import (
	"errors"
	"fmt"
	"slices"
	"strings"

	"github.com/mulligan/mulligan/broker"
)

const (
	maxName = 256

	// maxFilter leaves room for "$share/group/".
	maxFilter = maxText - 2*maxName
)

// checkRequest returns every mistake that shows without a broker.
func checkRequest(req broker.Request) error {
	errs := []error{checkName("the group", req.Group), checkDestinations(req.Destinations, req.Topics)}
	for i, filter := range req.Topics {
		errs = append(errs, checkFilter(filter))
		for _, earlier := range req.Topics[:i] {
			if overlap(earlier, filter) {
				errs = append(errs, fmt.Errorf("the filters %q and %q overlap, so a message that matches both would be handled twice", earlier, filter))
			}
		}
	}
	if len(req.Reads()) == 0 {
		errs = append(errs, errors.New("there is no topic to read"))
	}
	return errors.Join(errs...)
}

func checkDestinations(destinations []broker.Destination, sources []string) error {
	var errs []error
	for _, d := range destinations {
		if err := checkTopic(d.Topic); err != nil {
			errs = append(errs, err)
			continue
		}
		// The consumer knows when it writes to a source by name, and guards that itself.
		for _, filter := range sources {
			if hasWildcard(filter) && overlap(filter, d.Topic) {
				errs = append(errs, fmt.Errorf("the filter %q matches the destination %q, so what is written there would come back in a loop; choose a topic outside it", filter, d.Topic))
			}
		}
	}
	return errors.Join(errs...)
}

// checkMoves refuses a move to a topic that the consumer does not read, as nothing shows
// that the copy is kept. A notification is allowed, since it does not replace its message.
func (c Config) checkMoves(destinations []broker.Destination, read []string) error {
	var errs []error
	for _, d := range destinations {
		if d.Moves && !slices.Contains(read, d.Topic) && !matchesAny(c.AllowUnconfirmedMoves, d.Topic) && !matchesAny(c.AllowNoSubscribers, d.Topic) {
			errs = append(errs, fmt.Errorf("a move to %q can lose the message, because an MQTT broker confirms a write whether or not a session keeps it; "+
				"move it .Via a broker that stores messages, such as Kafka or RabbitMQ, or accept that by listing the topic in AllowUnconfirmedMoves", d.Topic))
		}
	}
	return errors.Join(errs...)
}

// checkName checks a part of a client id or of a shared subscription's name.
func checkName(what, name string) error {
	if name == "" || len(name) > maxName || !carries(name) || strings.ContainsAny(name, "/+#") {
		return fmt.Errorf("%s is %.80q; it must be 1 to %d bytes of text without /, + or #", what, name, maxName)
	}
	return nil
}

// checkTopic checks a name to write to.
func checkTopic(topic string) error {
	switch {
	case hasWildcard(topic):
		return fmt.Errorf("the destination %.200q has a wildcard; only a source may", topic)
	case strings.HasPrefix(topic, "$SYS/") || strings.HasPrefix(topic, "$share/"):
		return fmt.Errorf("the destination %.200q is among the broker's own topics", topic)
	}
	return checkFilter(topic)
}

func checkFilter(filter string) error {
	if filter == "" || len(filter) > maxFilter || !carries(filter) {
		return fmt.Errorf("the topic %.200q must be 1 to %d bytes of UTF-8 with no control character", filter, maxFilter)
	}
	if strings.HasPrefix(filter, "$share/") {
		return fmt.Errorf("the topic %.200q names a shared subscription; give the filter alone, as the consumer's group is the share name", filter)
	}
	levels := strings.Split(filter, "/")
	for i, level := range levels {
		if hasWildcard(level) && level != "+" && (level != "#" || i < len(levels)-1) {
			return fmt.Errorf("in the filter %.200q, + must be a whole level, and # the whole last one", filter)
		}
	}
	return nil
}

func hasWildcard(filter string) bool { return strings.ContainsAny(filter, "+#") }

func matchesAny(filters []string, topic string) bool {
	return slices.ContainsFunc(filters, func(filter string) bool { return overlap(filter, topic) })
}

// overlap reports whether some topic matches both filters.
func overlap(a, b string) bool {
	hides := func(a, b string) bool { return strings.HasPrefix(a, "$") && strings.IndexAny(b, "+#") == 0 }
	if hides(a, b) || hides(b, a) { // no leading wildcard matches a leading $
		return false
	}
	for {
		levelA, restA, moreA := strings.Cut(a, "/")
		levelB, restB, moreB := strings.Cut(b, "/")
		switch {
		case levelA == "#" || levelB == "#":
			return true
		case levelA != levelB && levelA != "+" && levelB != "+":
			return false
		case !moreA || !moreB: // "a/#" matches "a"
			return moreA == moreB || restA+restB == "#"
		}
		a, b = restA, restB
	}
}
