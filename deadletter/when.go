package deadletter

import (
	"fmt"
	"regexp"
	"strconv"
	"strings"
	"time"
)

var (
	daysAndRest = regexp.MustCompile(`^(?:(\d{1,5}(?:\.\d+)?)([dw]))?(.*)$`)
	dateLayouts = []string{"2006-01-02 15:04:05Z07:00", "2006-01-02 15:04:05 Z07:00", "2006-01-02 15:04:05 -0700", "2006-01-02 15:04Z07:00", time.DateTime, "2006-01-02 15:04", time.DateOnly}
)

// ParseTime reads a bound for a [Filter] as people write it: an age before now,
// such as "90m", "2h" or "7d", or a date and perhaps a time, year first. With no
// zone, that is in now's.
func ParseTime(text string, now time.Time) (time.Time, error) {
	// A capital M means months in some tools.
	if age, ok := parseAge(strings.ToLower(strings.Join(strings.Fields(text), ""))); ok && !strings.Contains(text, "M") {
		return now.Add(-age), nil
	}
	date := strings.NewReplacer(" UTC", "Z", "T", " ").Replace(strings.ToUpper(strings.TrimSpace(text)))
	for _, layout := range dateLayouts {
		if t, err := time.ParseInLocation(layout, date, now.Location()); err == nil {
			if t.IsZero() { // which a filter would take for no bound, and choose every letter
				t = t.Add(time.Nanosecond)
			}
			return t, nil
		}
	}
	return time.Time{}, fmt.Errorf("%q is no time: write an age such as 30m, 2h or 7d, or a date such as 2006-01-31 or 2006-01-31T15:04:05Z", text)
}

// parseAge is time.ParseDuration with days and weeks.
func parseAge(text string) (age time.Duration, ok bool) {
	parts := daysAndRest.FindStringSubmatch(strings.TrimPrefix(strings.TrimSuffix(text, "ago"), "-"))
	if parts == nil || parts[0] == "" {
		return 0, false
	}
	days, _ := strconv.ParseFloat(parts[1], 64)
	if parts[2] == "w" {
		days *= 7
	}
	rest, err := time.ParseDuration(parts[3])
	if parts[3] != "" && err != nil || rest < 0 || days+rest.Hours()/24 > 100*365 {
		return 0, false
	}
	return time.Duration(days*24*float64(time.Hour)) + rest, true
}
