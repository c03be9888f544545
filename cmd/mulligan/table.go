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
// of 0 is no terminal.
func printTable(w io.Writer, width int, rows [][]string) {
	var aligned strings.Builder
	columns := tabwriter.NewWriter(&aligned, 0, 0, 2, ' ', 0)
	for _, row := range rows {
		for _, cell := range row[:len(row)-1] {
			fmt.Fprint(columns, cut(printable.Line(cmp.Or(cell, "-")), maxCell), "\t")
		}
		fmt.Fprintln(columns)
	}
	_ = columns.Flush() // a Builder cannot fail
	starts := strings.Split(aligned.String(), "\n")
	for i, row := range rows {
		last := cut(printable.Line(row[len(row)-1]), maxError)
		switch {
		case width == 0:
			fmt.Fprintln(w, starts[i]+last)
		case width-len(starts[0]) >= errorRoom:
			fmt.Fprintln(w, cut(starts[i]+last, width))
		default:
			fmt.Fprintln(w, cut(strings.TrimRight(starts[i], " "), width))
			if i > 0 {
				fmt.Fprintln(w, cut("    "+last, width))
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
