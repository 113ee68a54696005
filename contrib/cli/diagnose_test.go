package cli_test

import (
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/davit/davit/diagnose"
	"github.com/davit/davit/internal/testcluster"
)

func TestDiagnoseWritesAPrivateArchive(t *testing.T) {
	t.Parallel()
	u, file := online(t), filepath.Join(t.TempDir(), "support.tar.gz")
	u.fails("there is no release web", "diagnose", "web", file)
	assert.NoFileExists(t, file)
	u.ok("install", "web", u.app(deployment("web", testcluster.ImageReady)))
	u.fails("at least 65536", "diagnose", "web", file, "--max-size", "1k")

	report := decode[diagnose.ArchiveReport](t, u.ok("diagnose", "web", file, "--max-size", "1Mi", "-o", "json"))
	assert.Contains(t, report.Files, "diagnosis/objects/"+u.namespace+"/Deployment.apps/web.yaml")
	assert.Empty(t, report.Missing)
	info, err := os.Stat(file)
	require.NoError(t, err)
	assert.Equal(t, os.FileMode(0o600), info.Mode().Perm())
	assert.True(t, strings.HasPrefix(u.ok("diagnose", "web", "-").stdout, "\x1f\x8b"))
}
