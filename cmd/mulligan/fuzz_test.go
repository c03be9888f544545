package main

import (
	"encoding/pem"
	"os"
	"path/filepath"
	"strings"
	"testing"
	"unicode/utf8"

	"github.com/spf13/cobra"
	"github.com/stretchr/testify/require"
	"golang.org/x/text/encoding/unicode"

	"github.com/mulligan/mulligan/broker/memory"
	"github.com/mulligan/mulligan/deadletter"
)

// asEditorsSave returns text with each line ending and encoding.
func asEditorsSave(t *testing.T, text string) [][]byte {
	windows := strings.ReplaceAll(text, "\n", "\r\n")
	wide, err := unicode.UTF16(unicode.LittleEndian, unicode.UseBOM).NewEncoder().Bytes([]byte(windows))
	require.NoError(t, err)
	return [][]byte{[]byte(text), []byte("\ufeff" + windows), wide}
}

func FuzzASecretIsTheSameHoweverItWasSaved(f *testing.F) {
	f.Add(" pässword ")
	f.Add("two\nlines")
	file := filepath.Join(f.TempDir(), "secret")
	f.Fuzz(func(t *testing.T, text string) {
		require.NoError(t, os.WriteFile(file, []byte(text), 0o600))
		secret, err := readSecret("", file)
		if err != nil || strings.HasPrefix(secret, "\ufeff") {
			return
		}
		require.True(t, secret != "" && utf8.ValidString(secret) && !strings.ContainsAny(secret, "\x00\r\n"))
		for _, saved := range asEditorsSave(t, secret+"\n") {
			require.NoError(t, os.WriteFile(file, saved, 0o600))
			again, err := readSecret("", file)
			require.NoError(t, err)
			require.Equal(t, secret, again)
		}
	})
}

func FuzzAPEMBlockIsTheSameHoweverItWasSaved(f *testing.F) {
	f.Add([]byte("certificate"), uint8(4))
	file := filepath.Join(f.TempDir(), "pem")
	f.Fuzz(func(t *testing.T, der []byte, indent uint8) {
		text := "\n" + string(pem.EncodeToMemory(&pem.Block{Type: "CERTIFICATE", Bytes: der}))
		for _, saved := range asEditorsSave(t, strings.ReplaceAll(text, "\n", "\n"+strings.Repeat(" ", int(indent%16)))) {
			require.NoError(t, os.WriteFile(file, saved, 0o600))
			blocks, err := readPEM(file)
			require.NoError(t, err)
			block, _ := pem.Decode(blocks)
			require.NotNil(t, block)
			require.Equal(t, string(der), string(block.Bytes))
		}
	})
}

// A flag that is taken and chooses nothing would have a redrive send every letter.
func FuzzAFilterFlagIsRefusedOrNarrows(f *testing.F) {
	names := []string{"cause", "error", "key", "key-base64", "source", "group", "message-id", "since", "until", "at"}
	for i := range names {
		for _, value := range []string{"00000000beef", " , ", "2h", "0/1,2/3-", "0001-01-01"} {
			f.Add(uint8(i), value)
		}
	}
	topic, err := deadletter.New(memory.New(), deadletter.Config{Topic: "D"})
	require.NoError(f, err)
	f.Fuzz(func(t *testing.T, which uint8, value string) {
		var flags filterFlags
		cmd := new(cobra.Command)
		flags.register(cmd)
		if cmd.ParseFlags([]string{"--" + names[int(which)%len(names)], value}) != nil {
			return
		}
		if c, err := flags.filter(topic); err == nil {
			require.True(t, len(c.Causes)+len(c.At)+len(c.Error+c.Source+c.Group+c.MessageID) > 0 || c.Key != nil || !c.Since.IsZero() || !c.Until.IsZero())
		}
	})
}
