//go:build !race

package readonly

const raceDetector = false
