# Sweeps every host with the image or matrix that `kmatrix fleet` has made ready in a folder.
#
# `kmatrix fleet` runs the tasks of one tag at a time, on the hosts that are due for them. Run whole, or
# imported into a playbook of yours, this takes all hosts down at once, with no question and no rehearsal:
#
#   kmatrix fleet sweep.img -i inventory -o results --dry-run
#   ansible-playbook -i inventory -e kmatrix_folder="$PWD/results" "$(kmatrix fleet --playbook)"
#   kmatrix fleet sweep.img -i inventory -o results      # unpacks the results, and reports
#
#   kmatrix_folder   the absolute path of that folder
#   kmatrix_hosts    a host pattern (default: all)
#   kmatrix_parent   the folder of a host in which kmatrix-fleet/ is made (default: /opt)
#   kmatrix_python   a host's Python 3.11 or later (default: the first that is found)
#
# The tasks have to run as root. Most are raw, because a module is much work for a host that is measuring.
- name: Sweep with kmatrix
  hosts: "{{ kmatrix_hosts | default('all') }}"
  gather_facts: false
  any_errors_fatal: false
  # The hosts answer in their output, and no task is given a secret.
  no_log: false
  # Under `kmatrix fleet` nobody could answer its prompt.
  debugger: never
  # Otherwise a raw task is run by the login shell, which may be zsh or fish.
  module_defaults:
    ansible.builtin.raw:
      executable: /bin/sh
  vars:
    kmatrix_order: "{{ lookup('file', kmatrix_folder ~ '/.fleet/order.json') }}"
    kmatrix_home: "{{ kmatrix_parent | default('/opt') }}/kmatrix-fleet"
    kmatrix_incoming: "{{ kmatrix_home }}-{{ (kmatrix_order | from_json).fleet }}"
    kmatrix_fetched: "{{ kmatrix_folder }}/.fleet/fetched/{{ inventory_hostname | hash('sha256') }}.zip"
    kmatrix_program: >-
      -I -m kmatrix.targets.fleet.on_host {{ kmatrix_order | quote }} {{ inventory_hostname | quote }}
    kmatrix_do: "{{ kmatrix_home | quote }}/bin/python {{ kmatrix_program }}"
    kmatrix_prelude: |
      home={{ kmatrix_home | quote }} incoming={{ kmatrix_incoming | quote }}
      answer() { printf '\nkmatrix-fleet %s\n' "{$1}"; }
      refuse() { answer "\"error\":\"$1\""; exit 1; }
      # What a controller that was killed has begun here may still be running.
      take_turn() { trap '' HUP; exec 9<"${home%/*}/"; flock 9; }
      find_python() {
          for python in {{ kmatrix_python | quote if kmatrix_python is defined else
                           'python3 python3.14 python3.13 python3.12 python3.11' }}; do
              version=$("$python" -ISc 'import sys; print("%d.%d" % sys.version_info[:2])' 2>/dev/null)
              case $version in 3.1[1-9] | 3.[2-9][0-9]) return ;; esac
          done
          refuse 'it has no Python 3.11 or later. Install one, or set kmatrix_python to its path'
      }
    kmatrix_look: |
      {{ kmatrix_prelude }}
      read -r boot </proc/sys/kernel/random/boot_id
      [ "$boot" != {{ lookup('file', '/proc/sys/kernel/random/boot_id') | quote }} ] ||
          refuse 'it is the machine that this command runs on. Leave it out with --limit, or work from another'
      [ -O / ] || refuse 'Ansible is not root there. Log in as root, or set ansible_become'
      # The modules that copy and fetch would expand it.
      case $home in [!/]* | *'$'*) refuse 'kmatrix_parent has to be an absolute path with no $ in it' ;; esac
      if [ -e "$home/identity" ]; then
          read -r identity <"$home/identity"
          read -r cmdline </proc/cmdline
          # A workload may be running, so no program is started.
          [ -s "$home/told" ] && case $cmdline in *' kmatrix.system='*)
              { read -r progress </run/kmatrix-system/progress; } 2>/dev/null
              read -r uptime _ </proc/uptime
              answer "\"state\":\"running\",\"uptime\":$uptime,$identity${progress:+,$progress}"
              exit ;;
          esac
          exec {{ kmatrix_do }} look
      fi
      [ "$(uname -m)" = x86_64 ] || refuse 'it is no x86-64 machine. Leave it out with --limit'
      [ -d "${home%/*}/" ] || refuse 'it lacks the folder that kmatrix_parent names, by default /opt'
      find_python
      answer "\"state\":\"bare\",\"boot\":\"$boot\",\"python\":\"$version\""

  tasks:
    - name: List the hosts
      tags: [never, kmatrix_list]
      ansible.builtin.debug:
        msg: "{{ ansible_play_hosts_all }}"
      run_once: true

    - name: Leave out a host whose results are here
      ansible.builtin.meta: end_host
      when: kmatrix_fetched is exists

    - name: Ask how far the host is
      tags: kmatrix_look
      ansible.builtin.raw: "{{ kmatrix_look }}"
      register: kmatrix_seen
      changed_when: false
      timeout: 180

    - name: Install kmatrix with the image or matrix
      tags: kmatrix_install
      when: kmatrix_seen is undefined or '"bare"' in kmatrix_seen.stdout
      block:
        - name: Copy the parcel
          ansible.builtin.copy:
            src: "{{ kmatrix_folder }}/.fleet/parcel.tar.gz"
            dest: "{{ kmatrix_incoming }}.tar.gz"
            mode: "0600"
          timeout: 21600

        - name: Unpack it
          ansible.builtin.raw: |
            {{ kmatrix_prelude }}
            find_python
            set -e
            umask 077
            take_turn
            new=$(mktemp -d "$incoming.XXXXXX")
            trap 'rm -rf "$new"' EXIT
            mv "$incoming.tar.gz" "$new/parcel"
            if [ -e "$home/identity" ]; then {{ kmatrix_do }} withdraw; fi
            "$python" -I -m tarfile --extract "$new/parcel" "$new"
            rm "$new/parcel"
            "$python" -I -m venv --without-pip "$new"
            for site in "$new"/lib/python*/site-packages; do echo ../../../packages >"$site/kmatrix.pth"; done
            "$new/bin/python" {{ kmatrix_program }} adopt
            mv -T "$new" "$home" || refuse 'it has a folder kmatrix-fleet that no fleet has made'
          timeout: 3600

    - name: Make a dry run
      tags: kmatrix_check
      ansible.builtin.raw: "{{ kmatrix_do }} check"
      changed_when: false
      timeout: 1800

    # The host starts only once, however often it is told to. Its shutdown may cut off the answer.
    - name: Shut down into the sweep
      tags: [kmatrix_start, kmatrix_rehearse]
      when: kmatrix_step | default('start') in ['start', 'rehearse']
      ansible.builtin.raw: "{{ kmatrix_do }} {{ kmatrix_step | default('start') }}"
      register: kmatrix_started
      failed_when: kmatrix_started.rc != 0 and 'kmatrix-fleet {' in kmatrix_started.stdout
      ignore_unreachable: true
      timeout: 3600

    - name: End the sweep early
      tags: [never, kmatrix_cancel]
      when: kmatrix_step | default('') == 'cancel'
      ansible.builtin.raw: "{{ kmatrix_do }} cancel"
      timeout: 2400

    - name: Wait until the sweep is over
      ansible.builtin.raw: "{{ kmatrix_look }}"
      register: kmatrix_waited
      changed_when: false
      failed_when: false
      ignore_unreachable: true
      loop: "{{ range(kmatrix_looks | default(10080) | int) | list }}"
      loop_control:
        pause: "{{ kmatrix_pause | default(60) }}"
        break_when: kmatrix_waited.stdout | default('') is search('"state":"(over|ready|bare)"')

    - name: Collect the results
      tags: kmatrix_collect
      block:
        - name: Pack them
          ansible.builtin.raw: "{{ kmatrix_do }} pack"
          timeout: 1800

        - name: Fetch them
          ansible.builtin.fetch:
            src: "{{ kmatrix_home }}/results.zip"
            dest: "{{ kmatrix_fetched }}"
            flat: true
          timeout: 3600

    # The host refuses while its sweep is under way, or has results that were not fetched.
    - name: Remove all that was installed
      tags: kmatrix_remove
      when: kmatrix_step | default('remove') == 'remove'
      ansible.builtin.raw: |
        {{ kmatrix_prelude }}
        take_turn
        if [ -e "$home/identity" ]; then
            {{ kmatrix_do }} {{ 'remove' if kmatrix_fetched is exists else 'withdraw' }} || exit
        fi
        rm -rf "$incoming".* && answer '"state":"bare"'
      timeout: 600
