package main

import (
	"bufio"
	"context"
	"encoding/json"
	"fmt"
	"io"
	"os"
	"strings"
	"time"

	"github.com/schollz/progressbar/v3"
	"github.com/spf13/cobra"
	"golang.org/x/term"

	"github.com/mulligan/mulligan/deadletter"
	"github.com/mulligan/mulligan/internal/printable"
)

// screen is a command's streams. Results go to out, and remarks to standard
// error. All that it writes is printable.
type screen struct {
	in      io.Reader
	out     *bufio.Writer // it keeps the first error for Flush
	remarks io.Writer
	width   int // of out; 0 unless it is a terminal
	bar     *progressbar.ProgressBar
}

func newScreen(cmd *cobra.Command) *screen {
	return &screen{
		in: cmd.InOrStdin(), out: bufio.NewWriterSize(cmd.OutOrStdout(), 64<<10), remarks: cmd.ErrOrStderr(),
		width: terminalWidth(cmd.OutOrStdout()),
	}
}

// terminalWidth returns 0 for a stream that is no terminal.
func terminalWidth(stream any) int {
	f, ok := stream.(*os.File)
	if !ok || !term.IsTerminal(int(f.Fd())) {
		return 0
	}
	if width, _, _ := term.GetSize(int(f.Fd())); width > 0 {
		return width
	}
	return 80
}

// line writes one line, whatever is in its arguments.
func line(w io.Writer, format string, args ...any) {
	fmt.Fprintln(w, printable.Line(fmt.Sprintf(format, args...)))
}

func (s *screen) remark(format string, args ...any) {
	s.endBar()
	_ = s.out.Flush() // so that it comes after what it is about
	line(s.remarks, format, args...)
}

// printJSON writes one of the types in dlq_json.go as a line.
func (s *screen) printJSON(v any) error {
	var doc strings.Builder
	encoder := json.NewEncoder(&doc)
	encoder.SetEscapeHTML(false)
	if err := encoder.Encode(v); err != nil {
		return err
	}
	_, err := s.out.WriteString(printable.JSON(doc.String()))
	return err
}

// progress returns nil unless standard error is a terminal.
func (s *screen) progress(doing string) deadletter.Progress {
	if terminalWidth(s.remarks) == 0 {
		return nil
	}
	return func(done, total int64) {
		if total == 0 {
			return
		}
		if s.bar == nil {
			s.bar = progressbar.NewOptions64(total, progressbar.OptionSetWriter(s.remarks), progressbar.OptionSetDescription(doing),
				progressbar.OptionSetWidth(20), progressbar.OptionShowCount(), progressbar.OptionThrottle(100*time.Millisecond),
				progressbar.OptionClearOnFinish())
		}
		_ = s.bar.Set64(done)
	}
}

// endBar must come between a job with progress and what is printed next.
func (s *screen) endBar() {
	if s.bar != nil {
		_ = s.bar.Clear()
		s.bar = nil
	}
}

// canAsk reports whether someone can both see a question and answer it.
func (s *screen) canAsk() bool { return terminalWidth(s.in) > 0 && terminalWidth(s.remarks) > 0 }

// ask takes only "y" and "yes" for consent.
func (s *screen) ask(ctx context.Context, question string) (bool, error) {
	fmt.Fprint(s.remarks, question, " [y/N] ")
	answers := make(chan string, 1)
	go func() { // a read of the terminal cannot be cancelled, and ends with the process
		answer, _ := bufio.NewReader(s.in).ReadString('\n')
		answers <- answer
	}()
	select {
	case answer := <-answers:
		if !strings.HasSuffix(answer, "\n") { // Ctrl-D
			fmt.Fprintln(s.remarks)
		}
		answer = strings.ToLower(strings.TrimSpace(answer))
		return answer == "y" || answer == "yes", nil
	case <-ctx.Done():
		fmt.Fprintln(s.remarks)
		return false, exitf(exitInterrupted, "interrupted; nothing was written")
	}
}
