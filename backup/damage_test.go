package backup_test

import (
	"bytes"
	"os"
	"path/filepath"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/davit/davit/backup"
	"github.com/davit/davit/release"
	"github.com/davit/davit/storage"
)

func TestDamagedBackupCanBeReplacedAndDeleted(t *testing.T) {
	t.Parallel()
	for name, damage := range map[string]func([]byte) []byte{
		"gone":      nil,
		"empty":     func([]byte) []byte { return nil },
		"cut short": func(b []byte) []byte { return b[:len(b)/2] },
		"one bit":   func(b []byte) []byte { return bytes.Replace(b, []byte(`"count":6`), []byte(`"count":7`), 1) },
	} {
		t.Run(name, func(t *testing.T) {
			ctx, dir := t.Context(), t.TempDir()
			b, head := offline(t, storage.Dir(dir), "nightly"), filepath.Join(dir, "backups", "vault", "nightly")
			replaceAndSpoil := func() {
				_, err := b.Import(ctx, bytes.NewReader(goldenArchive(t)), backup.WithExisting(backup.Replace))
				require.NoError(t, err)
				_, err = b.Verify(ctx)
				require.NoError(t, err)
				content, err := os.ReadFile(head)
				require.NoError(t, err)
				require.NoError(t, os.Remove(head))
				if damage != nil {
					require.NoError(t, os.WriteFile(head, damage(content), 0o600))
				}
			}
			replaceAndSpoil()
			if damage != nil {
				_, errInfo := b.Info(ctx)
				_, errMerge := b.Import(ctx, bytes.NewReader(goldenArchive(t)), backup.WithExisting(backup.Merge))
				for _, err := range []error{errInfo, errMerge, b.Annotate(ctx, map[string]string{"a": "b"})} {
					require.ErrorIs(t, err, release.ErrDamaged)
					assert.Regexp(t, "the head of backup vault/nightly .*: replace or delete the backup", err.Error())
				}
			}
			replaceAndSpoil()
			require.NoError(t, b.Delete(ctx))
			left, err := filepath.Glob(filepath.Join(dir, "*", "*"))
			require.NoError(t, err)
			assert.Empty(t, left)
		})
	}
}
