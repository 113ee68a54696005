package main

import (
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/davit/davit/davittest"
	"github.com/davit/davit/release"
)

func TestFromCheckToSupportArchive(t *testing.T) {
	c, ctx, dir := davittest.New(t), t.Context(), t.TempDir()
	var out strings.Builder
	at := func(version string) installer {
		return installer{client: c.Client, namespace: c.Namespace, version: version, out: &out}
	}
	running := func() []string {
		rel, err := c.Client.Get(ctx, c.Key("web"), 0)
		require.NoError(t, err)
		return rel.Images
	}
	require.NoError(t, at("1.28").run(ctx, "check", ""), &out)
	require.NoError(t, at("1.28").run(ctx, "install", ""))
	require.NoError(t, at("1.28").run(ctx, "test", ""))
	require.NoError(t, at("1.29").run(ctx, "check", ""), &out)

	// The plan decides what is applied, whichever installer does that, and only once.
	plan := filepath.Join(dir, "plan")
	require.NoError(t, at("1.29").run(ctx, "plan", plan))
	require.Contains(t, out.String(), "nginx:1.29")
	require.NoError(t, at("1.28").run(ctx, "upgrade", plan))
	require.Contains(t, running(), "nginx:1.29")
	require.ErrorIs(t, at("1.28").run(ctx, "upgrade", plan), release.ErrPlanChanged)

	// A version that fails its test is undone.
	c.SetImage("busybox", davittest.Crashes)
	require.ErrorContains(t, at("1.29").run(ctx, "test", ""), davittest.CrashLog)
	require.NoError(t, at("1.30").run(ctx, "plan", plan))
	require.ErrorContains(t, at("1.30").run(ctx, "upgrade", plan), "rolled back")
	require.Contains(t, running(), "nginx:1.29")

	archive := filepath.Join(dir, "support.tar.gz")
	require.NoError(t, at("1.29").run(ctx, "diagnose", archive))
	written, err := os.Stat(archive)
	require.NoError(t, err)
	require.Greater(t, written.Size(), int64(1000))
}
