"""What memsheriff relies on from Buildkite and GitHub, as tests that go through its own clients.

Each test runs against the stand-in, and again against the real service if these variables name a scratch
pipeline or repository of your own. The tests write there, so never name one that matters.

TEST_BUILDKITE_PIPELINE   organisation/slug of a pipeline whose steps are those of `pipeline.yml`
TEST_BUILDKITE_COMMIT     the full hash of any commit in that pipeline's repository
TEST_BUILDKITE_TOKEN      with read_builds, read_build_logs and write_builds
TEST_GITHUB_REPOSITORY    owner/name of a repository whose `main` ends in a merged pull request
TEST_GITHUB_TOKEN         a user's, with Contents, Pull requests and Issues: write
"""
