@echo off
rem Opens the way for SSH, over which the host does all the rest. The host reads COM1 for failures.
set tries=0

:install
set /a tries+=1
start /wait msiexec.exe /i "%~dp0openssh.msi" /qn /norestart
set status=%errorlevel%
if %status%==0 goto open
if %status%==3010 goto open
set failure=msiexec ended with status %status% on OpenSSH
rem 1618 says that another installation is under way, as it often is at the first logon.
if not %status%==1618 goto fail
if %tries%==60 goto fail
ping.exe -n 11 127.0.0.1 >nul
goto install

:open
netsh.exe advfirewall set allprofiles state off
set status=%errorlevel%
if %status%==0 exit /b 0
set failure=netsh ended with status %status% on the firewall

:fail
echo first-logon failed: %failure%.
echo first-logon failed: %failure%.>COM1
exit /b 1
