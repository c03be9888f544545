package console

import (
	"encoding/json"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"

	"github.com/mulligan/mulligan/internal/printable"
)

func FuzzLayOutKeepsTheValueOfJSON(f *testing.F) {
	for _, seed := range []string{`{"a":[1,{},"\"\\",null]}`, " [ ] ", "\"\u202e\"", "-1.5", "\xff"} {
		f.Add([]byte(seed))
	}
	f.Fuzz(func(t *testing.T, value []byte) {
		p := layOut(value, "")
		var shown strings.Builder
		for _, token := range p.Tokens {
			shown.WriteString(token.Text)
		}
		assert.True(t, printable.Is(shown.String()))
		if p.As == "json" && !p.Cut && json.Unmarshal(value, new(any)) == nil {
			assert.JSONEq(t, string(value), shown.String())
		}
	})
}
