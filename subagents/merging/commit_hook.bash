# Runs one of the user's git hooks in a private copy, as `git commit` would.
# Arguments: the branch, the user's name and email, and then the hook with its own arguments.
#
# A copy's repository cannot be written, but hooks stage and stash. So the hook gets a scratch
# repository beside this script, which borrows the copy's objects and works on the copy's files.
set -e
here=$(dirname "$0") branch=$1 name=$2 email=$3
shift 3
own=$(git rev-parse --absolute-git-dir)
head=$(git rev-parse HEAD)
cd "$(git rev-parse --show-toplevel)"

export GIT_DIR=$here/project/.git
mkdir -p "$GIT_DIR/objects/info" "$GIT_DIR/refs/heads/$(dirname "$branch")"
echo "$own/objects" >"$GIT_DIR/objects/info/alternates"
echo "ref: refs/heads/$branch" >"$GIT_DIR/HEAD"
echo "$head" >"$GIT_DIR/refs/heads/$branch"
for file in config index info packed-refs shallow; do
    if [ -e "$own/$file" ]; then cp -Rp "$own/$file" "$GIT_DIR"; fi
done
git config core.worktree "$PWD"
git config user.name "$name"
git config user.email "$email"
git read-tree --reset HEAD
git update-index --add --remove --replace -z --stdin <"$here/paths"
git update-index -q --refresh

# A hook in .git/hooks often reaches the project's files by way of `../..`.
shopt -s dotglob extglob nullglob
for file in "$PWD"/!(.git); do links+=("$file"); done
if [ ${#links[@]} -gt 0 ]; then ln -s "${links[@]}" "$here/project"; fi

export GIT_INDEX_FILE=$GIT_DIR/index GIT_EDITOR=:
exec "$@"
