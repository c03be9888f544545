package console_test

import (
	"fmt"
	"math/rand/v2"
	"net/http"
	"regexp"
	"slices"
	"strings"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/mulligan/mulligan/broker/memory"
	"github.com/mulligan/mulligan/deadletter/console"
)

func TestACauseOrAPageReadsOnlyItsOwnLines(t *testing.T) {
	inBubble(t, console.Config{}, func(t *testing.T, s *site) {
		s.add(300, "timeout")
		s.add(100, "declined")
		first := s.get("")
		assert.Regexp(t, `Open 400 .* timeout # 300 .* declined # 100 `, first.text)

		s.read.Store(0)
		cause := s.later(s.href(first, `cause-\w+`))
		assert.Contains(t, cause.text, "300 open letters with this cause")
		assert.Contains(t, s.later(s.href(cause, "older")).text, "26–50 of 300")
		s.later(cause.link)
		assert.EqualValues(t, 50, s.read.Load())
	})
}

func TestPagingVisitsEachLetterOnceAndComesBack(t *testing.T) {
	inBubble(t, console.Config{}, func(t *testing.T, s *site) {
		s.CreateTopic(dead, 3)
		r, ages := rand.New(rand.NewPCG(1, 2)), map[string]int{}
		for i := range 510 {
			m := letter(fmt.Sprint("key-", i), "", "boom")
			ages[string(m.Key)] = r.IntN(40)
			m.Time = time.Now().Add(-time.Duration(ages[string(m.Key)]) * time.Hour)
			s.Append(dead, m)
		}
		keysOf := func(p page) []string { return regexp.MustCompile(`key-\d+`).FindAllString(p.text, -1) }
		pages := []page{s.get("")}
		keys := keysOf(pages[0])
		for last := pages[0]; strings.Contains(last.html, `id="older"`); pages = append(pages, last) {
			last = s.get(s.href(last, "older"))
			keys = append(keys, keysOf(last)...)
			assert.Equal(t, keysOf(pages[len(pages)-1]), keysOf(s.get(s.href(last, "newer"))))
		}
		assert.True(t, slices.IsSortedFunc(keys, func(a, b string) int { return ages[a] - ages[b] }))
		assert.Len(t, keys, 510)
		assert.Len(t, slices.Compact(slices.Sorted(slices.Values(keys))), 510)
	})
}

func TestEachFilterNarrowsTheList(t *testing.T) {
	inBubble(t, console.Config{}, func(t *testing.T, s *site) {
		s.add(3, "timeout")
		time.Sleep(3 * time.Hour)
		s.add(2, "declined")
		for link, want := range map[string]int{
			"?error=+TIMEOUT": 3, "?key=key-4": 1, "?id=none": 0, "?source=orders": 5, "?source=other": 0, "?group=other": 0,
			"?since=2h": 2, "?until=2h": 3, "?at=0/1-2": 2, "?error=timeout&since=2h": 0, "?error=&key=": 5,
		} {
			assert.Contains(t, s.get(link).text, fmt.Sprintf(" %d open letter", want), link)
		}
		bars := regexp.MustCompile(`<a href="([^"]*)" tabindex="-1"[^>]*><title>(\d) `).FindAllStringSubmatch(s.get("").html, -1)
		require.Len(t, bars, 2)
		for _, bar := range bars {
			assert.Contains(t, s.get(strings.NewReplacer("&amp;", "&", "&#43;", "+").Replace(bar[1])).text, " "+bar[2]+" open letters")
		}
	})
}

func TestTheChartTakesAnyTime(t *testing.T) {
	inBubble(t, console.Config{}, func(t *testing.T, s *site) {
		r := rand.New(rand.NewPCG(3, 4))
		for bits := range 63 {
			m := letter("k", "", "boom")
			m.Time = time.UnixMilli(r.Int64N(1 << bits))
			s.Append(dead, m)
			assert.Contains(t, s.later("").text, fmt.Sprintf("Open %d ", bits+1))
		}
	})
}

func TestTheFirstPageComesWhileTheReadingGoesOn(t *testing.T) {
	inBubble(t, console.Config{}, func(t *testing.T, s *site) {
		s.add(12_000, "boom")
		s.delay = time.Second
		began := time.Now()
		assert.Regexp(t, `Still reading .* 999 open letters so far .*key-998`, s.get("").text)
		assert.Less(t, time.Since(began), time.Second)

		time.Sleep(12 * time.Second)
		assert.NotContains(t, s.get("").text, "Still reading")
		assert.Contains(t, s.get("").text, "12,000 open letters")
	})
}

func TestAConsoleThatNobodyLooksAtLeavesTheBrokerAlone(t *testing.T) {
	inBubble(t, console.Config{}, func(t *testing.T, s *site) {
		s.add(12_000, "boom")
		s.delay = 5 * time.Second
		time.Sleep(time.Hour)
		assert.Zero(t, s.calls.Load())

		s.get("")
		time.Sleep(time.Minute)
		calls := s.calls.Load()
		assert.Less(t, s.read.Load(), int64(5000), "it stops once the visitor has gone")
		time.Sleep(time.Minute)
		assert.Equal(t, calls, s.calls.Load())

		s.change(func() { s.delay = 0 })
		assert.Contains(t, s.get("").text, "12,000 open letters")
		assert.Less(t, s.read.Load(), int64(12_100), "it goes on where it stopped")
		time.Sleep(time.Hour)
		assert.Contains(t, s.get("").text, "12,000 open letters")
		assert.Greater(t, s.read.Load(), int64(24_000), "it had let its rows go")
	})
}

func TestSearchesTakeTurns(t *testing.T) {
	inBubble(t, console.Config{}, func(t *testing.T, s *site) {
		s.add(3000, "boom")
		s.delay = 5 * time.Second
		for i := range 10 {
			assert.Contains(t, s.get(fmt.Sprint("?error=nothing", i)).text, "Still reading")
		}
		synctest.Wait()
		assert.EqualValues(t, 2, s.mostScanning.Load())
	})
}

func TestThePageFollowsTheTopic(t *testing.T) {
	for _, link := range []string{"?", "?error=o"} {
		inBubble(t, console.Config{}, func(t *testing.T, s *site) {
			assert.Contains(t, s.get(link).text, "does not exist")
			s.add(10, "boom")
			shown := s.later(link)
			assert.Contains(t, shown.text, "10 open letters")
			assert.NotContains(t, shown.text, "does not exist")

			seen := header("Mulligan-Seen", regexp.MustCompile(`data-version="([^"]+)"`).FindStringSubmatch(shown.html)[1])
			time.Sleep(2 * time.Second)
			assert.Equal(t, http.StatusNoContent, s.get(link, seen).Code)
			s.add(2, "boom")
			time.Sleep(2 * time.Second)
			assert.Contains(t, s.get(link, seen).text, "12 open letters")

			s.change(func() { s.start = 5 })
			assert.Contains(t, s.later(link).text, " 7 open letters", "retention")

			s.change(func() { s.away = true })
			s.later(link)
			time.Sleep(5 * time.Second)
			assert.Regexp(t, "cannot be read.* no answer .* 7 open letters", s.get(link).text)
			s.change(func() { s.away = false })
			time.Sleep(5 * time.Second)
			assert.NotContains(t, s.later(link).text, "cannot be read")

			for _, n := range []int{3, 20, 20} { // shorter, longer, and with the same ends
				time.Sleep(15 * time.Second)
				s.change(func() { s.letters, s.start = memory.New(), 0 })
				reason := "another" + strings.Repeat("s", s.added)
				s.add(n, reason)
				assert.Regexp(t, fmt.Sprintf("Open %d .* %s # %d ", n, reason, n), s.later(link).text, "made anew")
			}
			s.change(func() { s.letters = memory.New() })
			assert.Regexp(t, "Open 0 .*does not exist", s.later(link).text)
		})
	}
}

func TestALargeCauseKeepsItsNameAmongVeryMany(t *testing.T) {
	inBubble(t, console.Config{}, func(t *testing.T, s *site) {
		s.add(5, "early")
		for i := range 21_000 {
			s.add(1, strings.Map(func(r rune) rune { return r - '0' + 'k' }, fmt.Sprint(i)))
		}
		s.add(9, "late")
		p := s.get("")
		assert.Regexp(t, `Open 21,014 .* late # 9 .* early # 5 .* more letters have rarer causes`, p.text)
		assert.Less(t, len(p.html), 100_000)
	})
}
