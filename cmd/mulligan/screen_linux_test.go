package main

import (
	"bufio"
	"context"
	"fmt"
	"io"
	"os"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"golang.org/x/sys/unix"
)

// openTerminal returns the person's end of a terminal, and the program's.
func openTerminal(t *testing.T) (person, program *os.File) {
	t.Helper()
	fd, err := unix.Open("/dev/ptmx", unix.O_RDWR|unix.O_NOCTTY|unix.O_NONBLOCK|unix.O_CLOEXEC, 0)
	require.NoError(t, err)
	person = os.NewFile(uintptr(fd), "terminal")
	t.Cleanup(func() { person.Close() })
	require.NoError(t, person.SetDeadline(time.Now().Add(time.Minute)))
	require.NoError(t, unix.IoctlSetPointerInt(fd, unix.TIOCSPTLCK, 0))
	n, err := unix.IoctlGetUint32(fd, unix.TIOCGPTN)
	require.NoError(t, err)
	program, err = os.OpenFile(fmt.Sprint("/dev/pts/", n), os.O_RDWR|unix.O_NOCTTY, 0)
	require.NoError(t, err)
	t.Cleanup(func() { program.Close() })
	return person, program
}

func TestOnATerminalARedriveWaitsForAYes(t *testing.T) {
	const ctrlC = "an interrupt"
	for answer, want := range map[string]int{"y\n": 0, "YES\n": 0, "\n": exitDeclined, "no\n": exitDeclined, "\x04": exitDeclined, ctrlC: exitInterrupted} {
		t.Run(answer, func(t *testing.T) {
			c := newCluster(t, fourLetters()...)
			person, program := openTerminal(t)
			ctx, interrupt := context.WithCancel(t.Context())
			defer interrupt()
			root := rootCommand()
			root.SetArgs(c.arguments("redrive"))
			root.SetIn(program)
			root.SetOut(io.Discard)
			root.SetErr(program)
			ended := make(chan error, 1)
			go func() { ended <- runRoot(ctx, root) }()

			var seen string
			for shown := bufio.NewReader(person); !strings.HasSuffix(seen, "Redrive 4 letters? [y/N]"); {
				more, err := shown.ReadString(']')
				require.NoError(t, err, seen)
				seen += more
			}
			assert.Contains(t, seen, "2 to orders, addressed to billing")
			c.assertNothingWritten()
			if answer == ctrlC {
				interrupt()
			} else {
				fmt.Fprint(person, answer)
			}

			assert.Equal(t, want, exitCode(<-ended))
			if want == 0 {
				assert.Equal(t, 3, c.size("orders"))
			} else {
				c.assertNothingWritten()
			}
		})
	}
}

func TestCtrlDEndsTheLineOfTheQuestion(t *testing.T) {
	var shown strings.Builder

	yes, err := (&screen{in: strings.NewReader(""), remarks: &shown}).ask(t.Context(), "Go?")

	require.NoError(t, err)
	assert.False(t, yes)
	assert.Equal(t, "Go? [y/N] \n", shown.String())
}

func TestOnlyATerminalGetsAProgressBar(t *testing.T) {
	person, program := openTerminal(t)

	(&screen{remarks: program}).progress("Reading")(1, 4)

	shown, err := bufio.NewReader(person).ReadString(')')
	require.NoError(t, err)
	assert.Regexp(t, `Reading +25%.*\(1/4\)`, shown)
	assert.Nil(t, (&screen{remarks: new(strings.Builder)}).progress("Reading"))
}
