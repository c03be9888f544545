package main

import (
	"fmt"
	"io"
	"os"
	"strings"
	"unicode/utf8"

	"golang.org/x/text/encoding/unicode"
	"golang.org/x/text/transform"
)

// maxFile is several times a system's whole bundle of certificates.
const maxFile = 4 << 20

// readSecret returns the one line of file or, if no file is named, the
// environment variable, without the spaces around it. With neither it returns "".
// No error shows the secret.
func readSecret(envName, file string) (string, error) {
	if file == "" {
		return oneLine("$"+envName, os.Getenv(envName))
	}
	text, err := readText(file)
	if err != nil {
		return "", err
	}
	return oneLine(file, text)
}

func oneLine(where, secret string) (string, error) {
	switch secret = strings.TrimSpace(secret); {
	case !utf8.ValidString(secret) || strings.Contains(secret, "\x00"):
		return "", fmt.Errorf("%s is not UTF-8 text; save it as that", where)
	case strings.ContainsAny(secret, "\r\n"):
		return "", fmt.Errorf("%s has several lines; it must hold the secret alone", where)
	}
	return secret, nil
}

// readText reads UTF-8, or what a byte order mark announces.
func readText(file string) (string, error) {
	f, err := os.Open(file)
	if err != nil {
		return "", err
	}
	defer f.Close()
	text, err := io.ReadAll(io.LimitReader(transform.NewReader(f, unicode.BOMOverride(transform.Nop)), maxFile+1))
	switch {
	case err != nil:
		return "", err
	case len(text) > maxFile:
		return "", fmt.Errorf("%s is larger than %d MiB; is it the right file?", file, maxFile>>20)
	case strings.TrimSpace(string(text)) == "":
		return "", fmt.Errorf("%s is empty", file)
	}
	return string(text), nil
}
