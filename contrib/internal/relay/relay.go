// Package relay carries a panic from one goroutine to another.
package relay

// New prepares f, which reaches the program's own streams, to run once on another goroutine. join waits for
// that, and raises a panic of f where the program can recover it.
func New(f func()) (run, join func()) {
	ended := make(chan any, 1)
	run = func() {
		defer func() { ended <- recover() }()
		f()
	}
	return run, func() {
		if value := <-ended; value != nil {
			panic(value)
		}
	}
}
