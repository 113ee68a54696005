package diagnose_test

import (
	"os"
	"testing"

	"github.com/davit/davit/internal/testcluster"
)

var env testcluster.Shared

func TestMain(m *testing.M) {
	code := m.Run()
	env.Stop()
	os.Exit(code)
}
