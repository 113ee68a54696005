package cli_test

import (
	"os"
	"path/filepath"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/davit/davit/backup"
)

func TestBackupRoundTrip(t *testing.T) {
	t.Parallel()
	u := online(t)
	u.ok("install", "web", u.app(configMap("a", "1")))
	u.ok("upgrade", "web", u.app(configMap("a", "2")))
	out := u.ok("backup", "create", "nightly", "--release", "web", "--description", "before the move")
	assert.Contains(t, out.stdout, "RELEASES: "+u.namespace+"/web\n")
	assert.Contains(t, out.stderr, "saving objects")
	assert.Contains(t, u.ok("backup", "list").stdout, "before the move")
	assert.Contains(t, u.ok("backup", "verify", "nightly").stdout, "STATUS: verified")

	archive := filepath.Join(t.TempDir(), "nightly.tar.gz")
	u.ok("backup", "export", "nightly", archive)
	info, err := os.Stat(archive)
	require.NoError(t, err)
	assert.Equal(t, os.FileMode(0o600), info.Mode().Perm())
	u.typing(u.ok("backup", "export", "nightly", "-").stdout).ok("backup", "import", "piped", "-")
	assert.Contains(t, u.ok("backup", "delete", "nightly").stdout, "deleted")
	assert.Contains(t, u.ok("backup", "delete", "nightly").stdout, "does not exist")
	u.fails("nightly", "backup", "export", "nightly", archive)
	u.ok("backup", "import", "nightly", archive)
	u.exits(1, "backup", "import", "other", u.file("junk", "junk"))

	u.ok("uninstall", "web")
	assert.Contains(t, u.ok("backup", "restore", "nightly", "--dry-run").stdout, "nothing was changed")
	require.Equal(t, "absent", u.live("a", "key"))
	assert.Regexp(t, `ConfigMap/\S+/a +created`, u.ok("backup", "restore", "nightly").stdout)
	assert.Equal(t, "1 superseded, 2 deployed", u.history("web"))
	u.ok("drift", "web")

	u.ok("rollback", "web")
	assert.Contains(t, u.ok("backup", "restore", "nightly").stderr, "Hint: --overwrite")
	assert.Equal(t, "1", u.live("a", "key"))
	u.ok("backup", "restore", "nightly", "--overwrite")
	assert.Equal(t, "2", u.live("a", "key"))

	elsewhere := online(t)
	report := decode[backup.Report](t, u.ok("backup", "restore", "piped", "--map-namespace", u.namespace+"="+elsewhere.namespace, "-o", "json"))
	assert.Equal(t, elsewhere.namespace, report.Releases[0].Namespace)
	assert.Equal(t, "2", elsewhere.live("a", "key"))
}

func TestBackupSelectors(t *testing.T) {
	t.Parallel()
	u, neighbour := online(t), online(t)
	labelled := "{apiVersion: v1, kind: ConfigMap, metadata: {name: marked, labels: {mark: " + u.namespace + "}}}"
	u.ok("install", "web", u.app(labelled, "{apiVersion: v1, kind: Secret, metadata: {name: s}}"))
	neighbour.ok("install", "web", u.app(labelled))
	save := func(args ...string) backup.Info {
		t.Helper()
		return decode[backup.Info](t, u.ok(append([]string{"backup", "create", "b", "-o", "json"}, args...)...))
	}
	whole := save("--dry-run")
	assert.Len(t, whole.Releases, 1)
	assert.Greater(t, whole.Objects, 2)
	assert.Equal(t, 1, save("-l", "mark").Objects)
	u.fails("Hint: --existing", "backup", "create", "b")
	assert.Equal(t, 2, save("--kinds", "cm", "-l", "mark="+u.namespace, "-A", "--existing", "replace").Objects)
	assert.Equal(t, 3, save("--release", "web", "--existing", "merge").Objects)
	u.fails("needs --kinds or --selector", "backup", "create", "c", "-A")
	u.fails("nonsense", "backup", "create", "c", "--kinds", "nonsense")
}

func TestUpgradeSavesABackupFirst(t *testing.T) {
	t.Parallel()
	u := online(t).with("--backup-storage", folder(t))
	u.ok("install", "web", u.app(configMap("a", "1")))
	assert.Contains(t, u.ok("upgrade", "web", u.app(configMap("a", "2")), "--backup", "before").stderr, exposed)
	u.ok("backup", "restore", "before", "--overwrite")
	assert.Equal(t, "1", u.live("a", "key"))
}

func TestVolumeFlags(t *testing.T) {
	t.Parallel()
	u := online(t)
	app := u.app("{apiVersion: v1, kind: PersistentVolumeClaim, metadata: {name: data}, spec: {accessModes: [ReadWriteOnce], resources: {requests: {storage: 1Mi}}}}")
	u.ok("install", "web", app)
	assert.Regexp(t, `Warning: the data in these claims is not saved.*/data`, u.ok("backup", "create", "plain", "--volumes=false").stderr)
	u.fails("Hint: --backup-storage takes", "backup", "create", "b", "--volumes")
	u.fails("use live or stopped", "backup", "create", "b", "--volumes=frozen")
	u.fails("--volumes needs --backup", "upgrade", "web", app, "--volumes")

	u = u.with("--backup-storage", folder(t))
	info := decode[backup.Info](t, u.ok("backup", "create", "b", "--volumes=stopped", "--dry-run", "-o", "json"))
	assert.Equal(t, []backup.VolumeInfo{{Namespace: u.namespace, Claim: "data", Stopped: true}}, info.Volumes)
	u.fails("Hint: --helper-image", "upgrade", "web", u.app(configMap("a", "1"), "{apiVersion: v1, kind: Secret, metadata: {name: s}}"), "--backup", "b", "--volumes", "--helper-image", "sim.test/INVALID")
	assert.Equal(t, "absent", u.live("a", "key"))
}
