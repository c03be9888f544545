package main

import (
	"strings"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
)

func TestOutput(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		var out strings.Builder
		start := time.Now()
		require.NoError(t, run(t.Context(), &out))
		assert.Equal(t, 6*time.Second, time.Since(start))
		assert.Equal(t, `[RETRY] make_db_connection attempt 1, retrying in 3s
[RETRY] make_db_connection attempt 2, retrying in 3s
Connection made
Fetching data from db.
Printing data
Hello world
`, out.String())
	})
}
