package main

import (
	"bytes"
	"cmp"
	"fmt"
	"html"
	"slices"
)

// chart draws a panel of bars for each headline rate, two abreast and each on
// its own scale from zero. It has its own background, so it reads on any page.
func chart(outcomes []*outcome) []byte {
	const (
		panelWidth, labelWidth, barWidth = 450, 190, 190
		rowHeight, margin                = 21, 16
	)
	var body bytes.Buffer
	top, bottom, panels := 0, 44, 0
	for _, o := range outcomes {
		bars := slices.DeleteFunc(slices.Clone(o.Series), func(s *series) bool { return len(s.Runs) == 0 })
		if o.scenario.wide() || o.figure().cost || len(bars) == 0 {
			continue
		}
		slices.SortFunc(bars, func(a, b *series) int { return cmp.Compare(rate.median(b), rate.median(a)) })
		if panels%2 == 0 {
			top = bottom
		}
		left, y := margin+panels%2*panelWidth, top+rowHeight
		panels++
		fmt.Fprintf(&body, `<text x="%d" y="%d" font-weight="600">%s</text>`+"\n", left, y, html.EscapeString(o.Title))
		for _, s := range bars {
			y += rowHeight
			class, weight := "peer", 400
			if s.Peer == mulligan {
				class, weight = "ours", 600
			} else if contenders[s.Peer].limit {
				class = "limit"
			}
			x, width := left+labelWidth, max(1, int(barWidth*rate.median(s)/rate.median(bars[0])))
			fmt.Fprintf(&body, `<g font-weight="%d"><text x="%d" y="%d" text-anchor="end">%s</text>`, weight, x-8, y, html.EscapeString(contenders[s.Peer].title))
			fmt.Fprintf(&body, `<rect class="%s" x="%d" y="%d" width="%d" height="14"/>`, class, x, y-12, width)
			fmt.Fprintf(&body, `<text x="%d" y="%d">%s</text></g>`+"\n", x+width+6, y, short(rate.median(s)))
		}
		bottom = max(bottom, y+margin)
	}
	return fmt.Appendf(nil, `<svg xmlns="http://www.w3.org/2000/svg" width="%[1]d" height="%[2]d" viewBox="0 0 %[1]d %[2]d" role="img" font-family="system-ui, sans-serif" font-size="13">
<title>Messages a second: Mulligan and its peers</title>
<style>
.page{fill:#fff} text{fill:#1f2328} .ours{fill:#1f6feb} .peer{fill:#8c959f} .limit{fill:none;stroke:#8c959f;stroke-dasharray:3 2}
@media (prefers-color-scheme:dark){.page{fill:#0d1117} text{fill:#e6edf3} .ours{fill:#58a6ff}}
</style>
<rect class="page" width="100%%" height="100%%" rx="6"/>
<text x="%[3]d" y="28" font-size="15">Messages a second, median of the runs. Longer is better; each panel has its own scale.</text>
%[4]s</svg>
`, 2*panelWidth+margin, bottom, margin, body.Bytes())
}
