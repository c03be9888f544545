package main

import (
	"io"
	"os"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
)

func TestEveryMQTTPeerPassesItsCheck(t *testing.T) {
	t.Parallel()
	url := os.Getenv("MULLIGAN_MQTT_URL")
	if url == "" {
		require.Empty(t, os.Getenv("MULLIGAN_TEST_ALL"), "MULLIGAN_MQTT_URL is not set")
		t.Skip(`first run: eval "$(scripts/mosquitto.sh start)"`)
	}
	var tables strings.Builder

	_, err := bench(t.Context(), []string{"-mqtt", url, "-rounds", "1", "-scale", "0.005"}, &tables, io.Discard)

	require.NoError(t, err)
	assert.Contains(t, tables.String(), "| clean | mulligan |")
	assert.Contains(t, tables.String(), "| 1pct | paho-packets |")
}
