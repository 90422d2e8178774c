# Finds Python and the JDK, for the other scripts to source. `find_*` print nothing on a miss.

JAVA_VERSION=25

# find_python VERSION: the path of an interpreter of that version, such as 3.14.
find_python() {
    local candidate
    while read -r candidate; do
        # A version manager's shim may exist and not run.
        "$candidate" -c "import ensurepip, sys; assert sys.version.startswith('$1.'); print(sys.executable)" \
            2>/dev/null && return
    done < <(
        type -ap "python$1" python3
        printf '%s\n' "${PYENV_ROOT:-$HOME/.pyenv}"/versions/"$1"*/bin/python3
        uv python find --system --no-project "$1" 2>/dev/null
    )
    return 0
}

# find_jdk: the home directory of a JDK, which unlike a JRE has the headers that PyFlink builds with.
find_jdk() {
    local candidate properties java_home version
    while read -r candidate; do
        properties=$("$candidate" -XshowSettings:properties -version 2>&1) || continue
        java_home=$(sed -n 's/^ *java\.home = //p' <<<"$properties")
        version=$(sed -n 's/^ *java\.specification\.version = \([0-9]*\).*/\1/p' <<<"$properties")
        if ((version >= JAVA_VERSION)) && [[ -f $java_home/include/jni.h ]]; then
            echo "$java_home"
            return
        fi
    done < <(
        echo "${JAVA_HOME:-}/bin/java"
        type -ap java
        printf '%s\n' /usr/lib/jvm/*/bin/java
    )
}

# use_jdk: make that JDK the one that Flink, Maven and the tests' broker start.
use_jdk() {
    local java_home
    java_home=$(find_jdk)
    [[ -z $java_home ]] || export JAVA_HOME=$java_home PATH=$java_home/bin:$PATH
}
