package main

import (
	"cmp"
	"fmt"
	"io"
	"strings"
	"text/tabwriter"
	"time"

	"github.com/dustin/go-humanize"
	"github.com/rivo/uniseg"

	"github.com/mulligan/mulligan/internal/printable"
)

const (
	maxCell   = 40  // columns of a name or a key
	maxError  = 300 // columns of an error
	errorRoom = 50  // the least that an error needs beside its row
)

// printTable writes rows, of which the first is the heading and the last cell an
// error. On a terminal too narrow for that, each error goes below its row. A width
// of 0 is no terminal. Unless whole is set, an error is cut to one line.
func printTable(w io.Writer, width int, rows [][]string, whole bool) {
	var aligned strings.Builder
	columns := tabwriter.NewWriter(&aligned, 0, 0, 2, ' ', 0)
	texts, room := make([]string, len(rows)), errorRoom
	for i, row := range rows {
		for _, cell := range row[:len(row)-1] {
			fmt.Fprint(columns, cut(printable.Line(cmp.Or(cell, "-")), maxCell), "\t")
		}
		fmt.Fprintln(columns)
		if texts[i] = printable.Line(row[len(row)-1]); whole {
			room = max(room, uniseg.StringWidth(texts[i]))
		} else {
			texts[i] = cut(texts[i], maxError)
		}
	}
	_ = columns.Flush() // a Builder cannot fail
	starts := strings.Split(aligned.String(), "\n")
	for i, text := range texts {
		switch {
		case width == 0:
			fmt.Fprintln(w, starts[i]+text)
		case width-len(starts[0]) >= room:
			fmt.Fprintln(w, cut(starts[i]+text, width))
		default:
			fmt.Fprintln(w, cut(strings.TrimRight(starts[i], " "), width))
			if text = "    " + text; !whole {
				text = cut(text, width)
			}
			if i > 0 {
				fmt.Fprintln(w, text)
			}
		}
	}
}

// cut shortens s to this many columns of a terminal. A character may carry any
// number of accents, so it counts for at least a column for each 32 bytes.
func cut(s string, columns int) string {
	fits, used := 0, 0
	for chars := uniseg.NewGraphemes(s); chars.Next(); {
		if used += max(chars.Width(), len(chars.Str())/32); used > columns {
			return s[:fits] + "…"
		}
		if used < columns {
			_, fits = chars.Positions()
		}
	}
	return s
}

// clock writes a time as --since reads it.
func clock(t time.Time) string {
	if t.IsZero() {
		return ""
	}
	return t.Local().Format(time.DateTime)
}

func number(n int) string { return humanize.Comma(int64(n)) }

// counted returns "1 letter" or "1,204 letters".
func counted(n int, noun string) string {
	if n != 1 {
		noun += "s"
	}
	return number(n) + " " + noun
}
